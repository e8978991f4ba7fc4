"""Chooses among equivalent variants of a region by measuring real runs. `policy.py` holds every decision."""
