"""Numerical ops. Those that other families depend on are in the parent package."""
