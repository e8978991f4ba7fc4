"""Auxiliary ops of loops and branches. The runtime itself executes `while` and `conditional_block`."""
