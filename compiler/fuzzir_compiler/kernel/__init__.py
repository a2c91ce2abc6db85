"""Analyses of kernels, and passes over them."""
