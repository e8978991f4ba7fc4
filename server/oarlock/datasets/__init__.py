"""Runs a model or a pipeline over a whole data set, locally or on Ray. It needs the `data` extra."""

from oarlock.datasets.job import Summary, run_dataset

__all__ = ["Summary", "run_dataset"]
