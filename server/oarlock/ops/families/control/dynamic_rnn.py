"""Auxiliary ops of Paddle 1.x's DynamicRNN and IfElse, which regroup sequences by time step and by condition.

A rank table is a matrix with one (index, length) row per sequence, sorted by descending length. Its LoD holds the
levels above those sequences.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oarlock.ops import Builder, TensorType, Value, kernel, lowers
from oarlock.ops.families.control.arrays import read_all_items
from oarlock.ops.families.sequence.ragged import (
    attach_lod,
    bounds,
    compute_offsets,
    compute_positions,
    concatenate_sequences,
    count_outer_sequences,
    get_lod,
    make_dynamic_rows_rule,
    take_sequences,
)
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.program import Array, LoDTensor, Op, Tensor, TensorArray, VarKind

Types = Mapping[str, TensorType]


@kernel("lod_rank_table", types=lambda op, types: TensorType.of(np.int64, (None, 2)), lod=None)
def lod_rank_table(x: LoDTensor, *, level: int = 0) -> Tensor:
    lengths = bounds(x, level)[1]
    order = np.argsort(-lengths, kind="stable")
    return attach_lod(np.stack([order, lengths[order]], 1), x.lod[:level])


@kernel("max_sequence_len", types=lambda op, types: TensorType.of(np.int64, [1]), lod=None)
def max_sequence_len(rank_table: Array) -> Array:
    return rank_table[:, 1].max(initial=0, keepdims=True)


def _infer_step_array_type(op: Op, types: Types) -> TensorType:
    return replace(make_dynamic_rows_rule("X")(op, types), kind=VarKind.TENSOR_ARRAY)


@kernel("lod_tensor_to_array", types=_infer_step_array_type)
def lod_tensor_to_array(x: LoDTensor, rank_table: Tensor) -> TensorArray:
    level, (order, lengths) = len(get_lod(rank_table)), np.asarray(rank_table).T
    starts, input_lengths = bounds(x, level)
    if len(starts) != len(order) or (input_lengths[order] != lengths).any():
        raise ValueError(f"the sequence lengths of X at LoD level {level} do not match those in RankTable")
    active_counts = np.bincount(compute_positions(lengths))
    by_step = take_sequences(
        x,
        starts[order][compute_positions(active_counts)] + np.repeat(np.arange(len(active_counts)), active_counts),
        level + 1,
    )
    if not isinstance(by_step, LoDTensor):
        return TensorArray(np.split(by_step, active_counts.cumsum())[:-1])
    return TensorArray(
        take_sequences(by_step, np.arange(end - size, end))
        for size, end in zip(active_counts, active_counts.cumsum(), strict=True)
    )


@kernel("array_to_lod_tensor", types=make_dynamic_rows_rule("X"), lod=None)
def array_to_lod_tensor(x: TensorArray, rank_table: Tensor) -> Tensor:
    steps, (order, ranked_lengths) = read_all_items(x), np.asarray(rank_table).T
    ranks = np.argsort(order)
    lengths, step_offsets = (
        ranked_lengths[ranks],
        np.array(compute_offsets([count_outer_sequences(step) for step in steps])),
    )
    rows = take_sequences(
        concatenate_sequences(steps), step_offsets[compute_positions(lengths)] + np.repeat(ranks, lengths)
    )
    return attach_lod(np.asarray(rows), [*get_lod(rank_table), compute_offsets(lengths), *get_lod(rows)])


@kernel("shrink_rnn_memory", types=make_dynamic_rows_rule("X"), lod=None)
def shrink_rnn_memory(x: Tensor, rank_table: Array, i: Array) -> Tensor:
    active_count = np.count_nonzero(rank_table[:, 1] > i.item())
    return take_sequences(x, np.arange(active_count)) if isinstance(x, LoDTensor) else x[:active_count]


@kernel("reorder_lod_tensor_by_rank", types=make_dynamic_rows_rule("X"), lod=None)
def reorder_lod_tensor_by_rank(x: Tensor, rank_table: Array) -> Tensor:
    if count_outer_sequences(x) != len(rank_table):
        raise ValueError(f"X has {count_outer_sequences(x)} entries, but RankTable has {len(rank_table)} sequences")
    return take_sequences(x, rank_table[:, 0])


@kernel(
    "split_lod_tensor",
    outputs=["OutTrue", "OutFalse"],
    types=lambda *arguments: [make_dynamic_rows_rule("X")(*arguments)] * 2,
    lod=None,
)
def split_lod_tensor(x: Tensor, mask: Array, *, level: int = 0) -> tuple[Tensor, Tensor]:
    return take_sequences(x, np.flatnonzero(mask), level), take_sequences(x, np.flatnonzero(~mask), level)


def _infer_merge_type(op: Op, types: Types) -> TensorType:
    return make_dynamic_rows_rule("InTrue")(op, types).join(get_slot_type(op, types, "InFalse"))


@kernel("merge_lod_tensor", "merge_lod_tensor_infer", types=_infer_merge_type, lod=None)
def merge_lod_tensor(
    x: Tensor, mask: Array, in_true: Tensor | None, in_false: Tensor | None, *, level: int = 0
) -> Tensor:
    """A branch that received no rows did not run, and its input is None."""
    mask = mask.ravel()
    branches = [
        branch
        for branch, branch_mask in ((in_true, mask), (in_false, ~mask))
        if branch is not None and branch_mask.any()
    ]
    merged = take_sequences(concatenate_sequences(branches), np.argsort(np.argsort(~mask, kind="stable")))
    return attach_lod(np.asarray(merged), [*get_lod(x)[:level], *get_lod(merged)])


@lowers("rnn_memory_helper", ignores=["dtype"])
def rnn_memory_helper(g: Builder, x: Value) -> Value:
    return x
