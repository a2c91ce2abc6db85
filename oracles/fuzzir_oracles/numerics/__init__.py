"""Interval arithmetic that follows a dtype's rounding. Operators and kernels are built from it."""
