"""Runs a new context on synthetic inputs, so that no request pays for first use."""

import logging
import math
import time
from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.compiler.tensor_spec import TensorSpec
from oarlock.program import LoDTensor, Tensor
from oarlock.runtime.context import PreparedContext
from oarlock.runtime.interpreter import RunState
from oarlock.runtime.runner import Runner
from oarlock_client.errors import ModelLoadError, OarlockError

log = logging.getLogger("oarlock.runtime")

_IMAGE_SIDE = 224  # a multiple of 32, which networks with feature pyramids need
_SEQUENCE_LENGTH = 16
_MAX_ELEMENT_COUNT = 1 << 26
_RUN_TIMEOUT_SECONDS = 10.0  # synthetic inputs can make a loop run forever


def make_synthetic_feeds(specs: Sequence[TensorSpec], shapes: Mapping[str, Sequence[int]] = {}) -> dict[str, Tensor]:
    """Inputs that most models accept: one row, ids of 1, and floats between 0.5 and 1."""
    rng = np.random.default_rng(0)
    feeds: dict[str, Tensor] = {}
    for spec in specs:
        rank = len(spec.shape)
        defaults = [_SEQUENCE_LENGTH if spec.lod_level else 1] + [_IMAGE_SIDE if rank == 4 else _SEQUENCE_LENGTH] * rank
        shape = shapes.get(spec.name) or [dim if dim >= 0 else defaults[axis] for axis, dim in enumerate(spec.shape)]
        if math.prod(shape) > _MAX_ELEMENT_COUNT or min(shape, default=0) < 0:
            raise ModelLoadError(f"cannot create a synthetic input {spec.name!r} of shape {list(shape)}")
        data = np.ones(shape) if spec.dtype.kind in "iub" else rng.random(shape, np.float32) / 2 + 0.5
        array = np.asarray(data, spec.dtype)
        lod = [[0, 1]] * (spec.lod_level - 1) + [[0, *array.shape[:1]]]
        feeds[spec.name] = LoDTensor(array, lod) if spec.lod_level else array
    return feeds


def warm_up(runner: Runner, context: PreparedContext) -> None:
    validator, warmup_shapes = context.feed_validator, runner.options.warmup_shapes
    runner.variant_cache.is_paused = True  # synthetic runs must not trigger background compilation
    try:
        if unknown := [name for shapes in warmup_shapes for name in shapes if name not in validator.names]:
            raise ModelLoadError(f"{unknown[0]!r} is not an input")
        samples = [make_synthetic_feeds(validator.specs, shapes) for shapes in warmup_shapes or [{}]]
        _run_sample(runner, context, samples[0])
        context.release()
        for sample in samples if warmup_shapes else ():
            specialise_context(runner, context, sample)
    except OarlockError as error:
        if warmup_shapes:
            raise ModelLoadError(f"warmup_shapes: {error}") from error
        log.info(
            "warm-up skipped: the model rejected synthetic inputs (%s); set warmup_shapes to valid input shapes", error
        )
    runner.variant_cache.is_paused = False
    runner.stats.reset()


def specialise_context(
    runner: Runner, context: PreparedContext, feeds: Mapping[str, Tensor], single_threaded: bool = False
) -> None:
    """Compile static variants for the shapes of `feeds`, and run until the fastest of them are known."""
    selectors = [region.selector for region in context.regions if region.selector]
    for _ in range(2):
        _run_sample(runner, context, feeds, single_threaded)
    for selector in selectors:
        selector.compile_for_seen_shapes()
    while True:
        start_time = time.monotonic()
        _run_sample(runner, context, feeds, single_threaded)
        if not any(selector.is_benchmarking(start_time) for selector in selectors):
            return


def _run_sample(
    runner: Runner, context: PreparedContext, feeds: Mapping[str, Tensor], single_threaded: bool = False
) -> None:
    deadline = time.monotonic() + _RUN_TIMEOUT_SECONDS
    runner.run_request(context, feeds, RunState(runner.options.gc_threshold, deadline, single_threaded))
