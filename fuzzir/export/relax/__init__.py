"""A module as Relax, and its kernels as TVMScript."""
