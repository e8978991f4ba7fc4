"""Admission control, ordering and batching. `scheduler.py` holds the lock, and `policy.py` makes the decisions."""
