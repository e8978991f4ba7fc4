"""Ops that rearrange, select and sort a tensor's elements without arithmetic on them."""
