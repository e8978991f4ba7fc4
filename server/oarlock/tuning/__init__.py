"""Finds the fastest lower precision at which a model's decisions still agree with its float32 decisions."""

from oarlock.tuning.samples import Sample
from oarlock.tuning.tuner import PrecisionTrial, TuningResult, tune_precision

__all__ = ["PrecisionTrial", "Sample", "TuningResult", "tune_precision"]
