"""Serves models without knowing the transport: the repository, the scheduler and the metrics."""
