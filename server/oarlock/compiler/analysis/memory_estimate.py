"""Estimates a run's peak memory from the shapes of its feeds."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from oarlock.compiler.plan import CompiledProgram
from oarlock.ops.inference import infer_types
from oarlock.ops.types import SMALL, TensorType
from oarlock.program import Tensor
from oarlock.program.peak_memory import BytesByName, compute_peak_bytes
from oarlock_client.errors import ModelLoadError

_MAX_CACHE_SIZE = 4096
_MAX_FEEDS_KEYED_BY_SHAPE = 8


class _Peak(NamedTuple):
    nbytes: int
    unsized_count: int  # tensors whose size is unknown before the run


class _Measurement(NamedTuple):
    feed_bytes: int
    peak_bytes: int
    depends_on_values: bool  # a feed's elements are sizes, as for a tile or a resize


class MemoryEstimator:
    """Counts the tensors between ops, except those whose size depends on computed data.

    Type inference takes milliseconds, so one measurement is scaled to all shapes of about the same size.
    """

    def __init__(self, compiled: CompiledProgram) -> None:
        self._compiled = compiled
        self._feed_names = [spec.name for spec in compiled.inputs]
        self._by_size_bucket: dict[Hashable, _Measurement | None] = {}
        self._by_shapes: dict[Hashable, int] = {}

    def estimate_bytes(self, feeds: Mapping[str, Tensor]) -> int:
        shapes = tuple([feeds[name].shape for name in self._feed_names])
        if (cached := self._by_shapes.get(shapes)) is not None:
            return cached
        if len(self._by_shapes) + len(self._by_size_bucket) > _MAX_CACHE_SIZE:
            self._by_shapes, self._by_size_bucket = {}, {}
        sizes = [value.nbytes for value in feeds.values()]
        feed_bytes, has_few_feeds = sum(sizes), len(shapes) <= _MAX_FEEDS_KEYED_BY_SHAPE
        dims = [dim for shape in shapes for dim in shape] if has_few_feeds else [feed_bytes, max(sizes)]
        bucket = tuple(round(2 * math.log2(dim + 1)) for dim in dims)
        measurement = self._by_size_bucket[bucket] = self._by_size_bucket.get(bucket) or self._measure_peak(feeds)
        if measurement is not None and measurement.depends_on_values:
            peak = self._compute_peak(feeds, use_values=True)
            return peak.nbytes if peak else feed_bytes
        estimate = measurement.peak_bytes * feed_bytes // max(measurement.feed_bytes, 1) if measurement else feed_bytes
        if has_few_feeds:
            self._by_shapes[shapes] = estimate
        return estimate

    def _measure_peak(self, feeds: Mapping[str, Tensor]) -> _Measurement | None:
        """None for shapes that the model rejects. The run itself reports that error."""
        if (peak := self._compute_peak(feeds, use_values=False)) is None:
            return None
        depends_on_values = False
        if peak.unsized_count and any(math.prod(value.shape) <= SMALL for value in feeds.values()):
            with_values = self._compute_peak(feeds, use_values=True)
            depends_on_values = with_values is None or with_values.unsized_count < peak.unsized_count
        return _Measurement(sum(value.nbytes for value in feeds.values()), peak.nbytes, depends_on_values)

    def _compute_peak(self, feeds: Mapping[str, Tensor], *, use_values: bool) -> _Peak | None:
        program = self._compiled.program
        feed_types = {
            name: TensorType.constant(value)
            if use_values and type(value) is np.ndarray and value.size <= SMALL
            else TensorType.like(value)
            for name, value in feeds.items()
        }
        try:
            op_info = infer_types(program, {**self._compiled.entry_types, **feed_types})
        except ModelLoadError:
            return None
        sizes = {name: tensor.nbytes for name, tensor in feed_types.items()}
        operations: list[tuple[BytesByName, BytesByName]] = [({}, dict(sizes))]
        unsized_count = 0
        for op in program.walk():
            output_types = {} if op.bodies else op_info[op].outputs
            outputs = {name: tensor.nbytes for name, tensor in output_types.items()}
            operations.append(({name: sizes[name] for name in op.input_names if name in sizes}, outputs))
            sizes.update(outputs)
            unsized_count += sum(tensor.size is None for tensor in output_types.values())
        fetched = {spec.name: sizes.get(spec.name, 0) for spec in self._compiled.outputs}
        return _Peak(compute_peak_bytes(operations, fetched), unsized_count)
