"""Compares the latency of models on inputs that represent the samples."""

import itertools
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from oarlock.runtime import Model
from oarlock.tuning.samples import Sample

_MIN_RECURRING_FRACTION = 0.1  # autotuning would compile a variant for a shape with this fraction of the samples
_VARIED_SHAPE_SAMPLE_COUNT, _VARIED_SHAPE_ROUND_COUNT = 12, 2
_ROUND_COUNT, _ROUND_SECONDS = 7, 0.04


def select_benchmark_samples(samples: Sequence[Sample]) -> list[Sample]:
    """One sample of the most common shape, or if no shape recurs, several of different shapes."""
    [(shapes, sample_count)] = Counter(sample.shapes for sample in samples).most_common(1)
    sample_by_shapes = {sample.shapes: sample for sample in samples}
    if sample_count > 1 and sample_count >= _MIN_RECURRING_FRACTION * len(samples):
        return [sample_by_shapes[shapes]]
    return list(sample_by_shapes.values())[:_VARIED_SHAPE_SAMPLE_COUNT]


def benchmark_models(models: Sequence[Model], samples: Sequence[Sample]) -> list[float]:
    """Each model's seconds per sample. Interleaved rounds and minimum times exclude other load on the machine."""
    is_recurring = len(samples) == 1
    for model in models:
        model.wait_for_compilation()
        if is_recurring:
            model.specialise(samples[0].feeds)
    min_seconds = np.full((len(models), len(samples)), np.inf)
    round_count = _ROUND_COUNT if is_recurring else _VARIED_SHAPE_ROUND_COUNT
    for _, (row, model) in itertools.product(range(round_count), enumerate(models)):
        end_time = time.perf_counter() + _ROUND_SECONDS
        for run_index, (column, sample) in enumerate(itertools.cycle(enumerate(samples))):
            start_time = time.perf_counter()
            if run_index >= max(len(samples), 2) and (start_time > end_time or not is_recurring):
                break
            sample.run_model(model)
            min_seconds[row, column] = min(min_seconds[row, column], time.perf_counter() - start_time)
    return [float(seconds) for seconds in min_seconds.mean(axis=1)]
