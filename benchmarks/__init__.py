"""Benchmarks of Oarlock against its peers. `python -m benchmarks` runs them; docs/performance.md gives the method."""
