"""Variants that run a batch in parts, by rows or by sequences."""

import functools
import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from oarlock.compiler.analysis.batch_independence import is_sequence_local
from oarlock.compiler.region import RegionCompiler
from oarlock.ops.families.sequence.ragged import bounds, spans, with_lengths
from oarlock.program import Array, LoDTensor, Tensor
from oarlock.runtime.variant import GraphVariant, Variant
from oarlock.system.cpu import get_cpu_budget

_MIN_SEQUENCES_PER_PART = 4  # matrix products over fewer rows are inefficient
_MIN_ROWS_PER_PART = 96


class RowSplitVariant(Variant):
    """Runs `rows_per_part` rows at a time, by default an equal share for each core, with the parts concurrent."""

    def __init__(self, variant: GraphVariant, rows_per_part: int | None = None) -> None:
        self.config, self._variant, self._rows_per_part = variant.config, variant, rows_per_part

    def compute_outputs(self, values: Sequence[Any]) -> list[Any]:
        variant = self._variant
        results = variant.graph.run_split(variant.make_graph_inputs(values), self._rows_per_part)
        return variant.finish_outputs(results, values)


class SequenceSplitVariant(Variant):
    """Runs sequences of similar length together.

    A recurrence's steps are too small to share between cores, and it computes every padded step. Parts avoid both.
    """

    def __init__(self, variant: Variant, core_count: int) -> None:
        self.config, self._variant, self._core_count = variant.config, variant, core_count

    def compute_outputs(self, values: Sequence[Any]) -> list[Any]:
        core_count = self._core_count
        first = next(value for value in values if type(value) is LoDTensor)
        starts, lengths = bounds(first)
        order, part_count = np.argsort(lengths), count_sequence_parts(values, core_count)
        cuts = np.searchsorted(lengths[order].cumsum(), np.arange(1, part_count) * len(first.data) / part_count)
        sequence_indexes = [indexes for indexes in np.split(order, cuts) if indexes.size]
        row_indexes = [spans(starts[indexes], lengths[indexes]) for indexes in sequence_indexes]
        part_count = len(sequence_indexes)

        def run_part(part: int) -> list[Tensor]:
            sequences, rows = sequence_indexes[part], row_indexes[part]
            inputs = [
                with_lengths(value.data.take(rows, 0), lengths[sequences])
                if type(value) is LoDTensor
                else value[sequences]
                for value in values
            ]
            return self._variant.compute_outputs(inputs)

        def run_share(core: int) -> list[tuple[int, list[Tensor]]]:
            return [(part, run_part(part)) for part in range(core, part_count, core_count)]

        pool = _get_thread_pool(os.getpid())
        futures = [pool.submit(run_share, core) for core in range(1, min(core_count, part_count))]
        results = dict(itertools.chain(run_share(0), *(future.result() for future in futures)))
        outputs = zip(*(results[part] for part in range(part_count)), strict=True)
        return [_merge_parts(parts, row_indexes, sequence_indexes, first) for parts in outputs]


def are_sequences_independent(compiler: RegionCompiler) -> bool:
    return compiler.has_batched_inputs and all(
        is_sequence_local(compiler.program, op, compiler.op_info[op]) for op in compiler.step.ops
    )


def count_sequence_parts(values: Sequence[Any], core_count: int) -> int:
    """0 unless the inputs share one level of LoD, and those without it have a row for each sequence."""
    first = next((value for value in values if type(value) is LoDTensor), None)
    if first is None or len(first.lod) != 1:
        return 0
    row_count, sequence_count = len(first.data), len(first.lod[0]) - 1
    part_count = min(sequence_count // _MIN_SEQUENCES_PER_PART, row_count // _MIN_ROWS_PER_PART, max(core_count, 4))
    if part_count < 2 or row_count <= sequence_count:
        return 0
    return part_count * all(
        value.lod == first.lod if type(value) is LoDTensor else value.shape[:1] == (sequence_count,) for value in values
    )


def _merge_parts(
    parts: Sequence[Tensor], row_indexes: list[Array], sequence_indexes: list[Array], source: LoDTensor
) -> Tensor:
    """One output in the caller's order. It has a row for each row or for each sequence, which differ in number."""
    row_count = sum(part.shape[0] for part in parts)
    merged = np.empty((row_count, *parts[0].shape[1:]), parts[0].dtype)
    for indexes, part in zip(row_indexes if row_count == len(source.data) else sequence_indexes, parts, strict=True):
        merged[indexes] = part
    return LoDTensor.unchecked(merged, source.lod) if type(parts[0]) is LoDTensor else merged


@functools.cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(get_cpu_budget(), "oarlock-sequences")
