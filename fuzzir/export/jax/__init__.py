"""A module as JAX functions, with its calls, conditionals, loops and gradients."""
