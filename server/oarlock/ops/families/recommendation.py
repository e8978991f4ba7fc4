"""The ops of click-through-rate (CTR) models, which pool the embeddings of many feature slots."""

import itertools
from collections.abc import Mapping

import numpy as np

from oarlock.ops import Builder, TensorType, Unsupported, Value, kernel, lowers
from oarlock.ops.families.embedding import NO_PADDING, TRAINING_ONLY_ATTRIBUTES, check_ids, gather_embeddings
from oarlock.ops.families.sequence.pooling import sequence_pool
from oarlock.ops.families.sequence.ragged import bounds, with_lengths
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.program import Array, LoDTensor, Op, Tensor, dtype_of

_MAX_SHORT_BAG_LENGTH = 32


@lowers("cvm", outputs=["Y"], ignores=["CVM"])
def cvm(g: Builder, x: Value, *, use_cvm: bool = True) -> Value:
    """The first two columns are show and click counts. They are log-transformed, or dropped without `use_cvm`."""
    if not use_cvm:
        return g.slice(x, 1, 2)
    shows, clicks = (g.Log(g.slice(x, 1, column, column + 1) + 1) for column in (0, 1))
    return g.Concat(shows, clicks - shows, g.slice(x, 1, 2), axis=1)


@lowers("fused_embedding_seq_pool", ignores=TRAINING_ONLY_ATTRIBUTES, lod=None)
def fused_embedding_seq_pool(
    g: Builder, ids: Value, w: Value, *, combiner: str = "sum", padding_idx: int = NO_PADDING
) -> Value:
    if combiner != "sum":
        raise Unsupported(f"combiner must be 'sum', got {combiner!r}")
    rows = g.Flatten(gather_embeddings(g, ids, w, padding_idx), axis=1)
    return sequence_pool(g, rows.with_lod(ids.lod), pooltype="SUM")


@lowers("tdm_child", outputs=["Child", "LeafMask"])
def tdm_child(g: Builder, x: Value, tree_info: Value, *, child_nums: int, dtype: int = 2) -> tuple[Value, Value]:
    """A row of `tree_info` is [item, layer, parent, *children]. Node 0 is padding."""
    children = g.slice(gather_embeddings(g, x, tree_info, padding_idx=0), -1, 3, 3 + child_nums)
    has_children = ~g.Equal(g.slice(children, -1, 0, 1), 0)
    children = g.Where(has_children, children, 0)
    items = g.squeeze(g.slice(gather_embeddings(g, children, tree_info, NO_PADDING), -1, 0, 1), -1)
    is_leaf = has_children & ~g.Equal(items, 0)
    return g.cast(children, dtype_of(dtype)), g.cast(is_leaf, dtype_of(dtype))


def _infer_seqpool_concat_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    source = get_slot_type(op, types, "X")
    return TensorType.of(source.dtype, (None, source.shape[1] and source.shape[1] * len(op.inputs["X"])))


@kernel(
    "fusion_seqpool_concat",
    "fusion_seqpool_cvm_concat",
    types=_infer_seqpool_concat_type,
    ignores=["CVM", "use_cvm", "axis"],
)
def fusion_seqpool_concat(x: list[LoDTensor], op: Op, *, pooltype: str = "SUM") -> LoDTensor:
    """Paddle's kernels support only axis 1 and ignore `use_cvm`. Each output row is one sequence."""
    pooled = [_pool_bags(slot.data, bounds(slot)[1], pooltype, 0) for slot in x]
    stacked = np.stack(pooled, 1)
    if op.type == "fusion_seqpool_cvm_concat":
        stacked[..., :2] = np.diff(np.log(stacked[..., :2] + 1), prepend=0)
    return with_lengths(stacked.reshape(len(stacked), len(x) * stacked.shape[2]), np.ones(len(stacked), np.int64))


def _infer_bag_types(op: Op, types: Mapping[str, TensorType]) -> list[TensorType]:
    table, output_count = get_slot_type(op, types, "W"), len(op.outputs["Out"])
    return [
        TensorType.of(table.dtype, (None, (table.shape[1] or 0) * len(op.inputs["Ids"]) // output_count))
    ] * output_count


@kernel("embedding_bags", types=_infer_bag_types, lod=None)
def embedding_bags(
    ids: list[LoDTensor], w: list[Array], op: Op, *, pooltype: str, pad_value: float, padding_idx: int
) -> list[Tensor]:
    """An Oarlock-specific op: `sequence_pool(lookup_table(...))` for many slots at once, each a column of ids.

    `w` holds one shared table or one per slot. There is one output per slot, or one concatenated along axis 1.
    """
    levels = [slot.lod[-1] for slot in ids]
    offset_counts = list(map(len, levels))
    offsets = np.fromiter(itertools.chain.from_iterable(levels), np.int64, sum(offset_counts))
    lengths = np.delete(offsets[1:] - offsets[:-1], np.cumsum(offset_counts[:-1], dtype=np.int64) - 1)
    if len(w) == 1:
        rows = _look_up_rows(w[0], np.concatenate([slot.data for slot in ids]), padding_idx)
    else:
        rows = np.concatenate(
            [_look_up_rows(table, slot.data, padding_idx) for table, slot in zip(w, ids, strict=True)]
        )
    if lengths.sum() != len(rows):
        invalid_index = next(
            index for index, slot in enumerate(ids) if slot.lod[-1][-1] - slot.lod[-1][0] != slot.data.size
        )
        raise ValueError(
            f"the LoD of {op.inputs['Ids'][invalid_index]!r} does not match its {ids[invalid_index].data.size} ids"
        )
    pooled = _pool_bags(rows, lengths, pooltype, pad_value)
    if len(op.outputs["Out"]) == len(ids):
        parts = np.split(pooled, np.cumsum(np.array(offset_counts[:-1]) - 1, dtype=np.int64))
        return [_attach_outer_lod(part, slot) for part, slot in zip(parts, ids, strict=True)]
    if offset_counts.count(offset_counts[0]) != len(offset_counts):
        invalid_index = next(
            slot for slot, offset_count in enumerate(offset_counts) if offset_count != offset_counts[0]
        )
        names = op.inputs["Ids"]
        raise ValueError(
            f"{names[invalid_index]!r} has {offset_counts[invalid_index] - 1} sequences, "
            f"but {names[0]!r} has {offset_counts[0] - 1}"
        )
    sequence_count, width = offset_counts[0] - 1, rows.shape[1]
    # `take` copies whole rows, unlike a transpose.
    by_sample = np.arange(len(pooled)).reshape(len(ids), sequence_count).T
    concatenated = pooled.take(by_sample, 0).reshape(sequence_count, len(ids) * width)
    return [_attach_outer_lod(concatenated, ids[0])]


def _attach_outer_lod(pooled: Array, slot: LoDTensor) -> Tensor:
    return LoDTensor.unchecked(pooled, slot.lod[:-1]) if len(slot.lod) > 1 else pooled


def _look_up_rows(table: Array, column: Array, padding_idx: int) -> Array:
    ids = column.ravel()
    if padding_idx == NO_PADDING:
        return table.take(check_ids(ids, len(table)), 0)
    is_padding = ids == padding_idx
    rows = _look_up_rows(table, np.where(is_padding, 0, ids), NO_PADDING)
    rows[is_padding] = 0
    return rows


def _pool_bags(rows: Array, lengths: Array, pooltype: str, pad_value: float) -> Array:
    if not lengths.all():
        pooled = np.full((len(lengths), rows.shape[1]), pad_value, rows.dtype)
        pooled[lengths > 0] = _pool_bags(rows, lengths[lengths > 0], pooltype, pad_value)
        return pooled
    if len(rows) == len(lengths):
        return rows
    ends = lengths.cumsum()
    if pooltype in ("FIRST", "LAST"):
        return rows.take(ends - (lengths if pooltype == "FIRST" else 1), 0)
    pooled = _reduce_bags(np.maximum if pooltype == "MAX" else np.add, rows, ends - lengths, lengths)
    if pooltype in ("AVERAGE", "SQRT"):
        divisors = lengths.astype(rows.dtype)[:, None]
        pooled /= np.sqrt(divisors) if pooltype == "SQRT" else divisors
    return pooled


def _reduce_bags(ufunc: np.ufunc, rows: Array, starts: Array, lengths: Array) -> Array:
    """`reduceat` makes one call per column per bag, so many short bags are faster to reduce one position at a time."""
    max_length = int(lengths.max())
    if max_length > _MAX_SHORT_BAG_LENGTH or len(lengths) < _MAX_SHORT_BAG_LENGTH * max_length:
        return ufunc.reduceat(rows, starts)
    order = np.argsort((max_length - lengths).astype(np.uint8), kind="stable")
    starts = starts.take(order)
    pooled = rows.take(starts, 0)
    for position, active_count in enumerate(len(lengths) - np.bincount(lengths).cumsum()[1:-1], 1):
        ufunc(pooled[:active_count], rows.take(starts[:active_count] + position, 0), out=pooled[:active_count])
    inverse_order = np.empty_like(order)
    inverse_order[order] = np.arange(len(order))
    return pooled.take(inverse_order, 0)
