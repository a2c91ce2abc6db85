"""Workers that run a target, and the pools of drivers around them."""
