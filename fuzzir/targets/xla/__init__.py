"""XLA on the CPU, through JAX."""
