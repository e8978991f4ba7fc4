"""Ops on SelectedRows, Paddle's sparse tensor that stores a subset of its rows."""

import weakref
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oarlock.ops import TensorType, kernel
from oarlock.ops.families.embedding import NO_PADDING, TRAINING_ONLY_ATTRIBUTES, check_ids
from oarlock.ops.families.type_rules import get_slot_type, make_same_type_rule
from oarlock.program import Array, Op, SelectedRows, VarKind

Types = Mapping[str, TensorType]
SPARSE = VarKind.SELECTED_ROWS

_sorted_row_cache: weakref.WeakKeyDictionary[SelectedRows, tuple[Array, Array]] = weakref.WeakKeyDictionary()


def _find_row_indexes(table: SelectedRows, ids: Array) -> Array:
    """The index of each id in `table.rows`, or -1. The sort is cached, since a weight serves many requests."""
    if not table.rows.size:
        return np.full(ids.shape, -1)
    if table not in _sorted_row_cache:
        _sorted_row_cache[table] = np.unique(table.rows, return_index=True)
    rows, row_indexes = _sorted_row_cache[table]
    insertion_indexes = np.minimum(np.searchsorted(rows, ids), len(rows) - 1)
    return np.where(rows[insertion_indexes] == ids, row_indexes[insertion_indexes], -1)


def _infer_lookup_type(op: Op, types: Types) -> TensorType:
    ids, table = get_slot_type(op, types, "Ids").shape, get_slot_type(op, types, "W")
    return TensorType.of(table.dtype, (*(ids[:-1] if op.type == "lookup_table" else ids), *table.shape[1:]))


@kernel("lookup_table", "lookup_table_v2", on=SPARSE, types=_infer_lookup_type, ignores=TRAINING_ONLY_ATTRIBUTES)
def lookup_table(ids: Array, w: SelectedRows, op: Op, *, padding_idx: int = NO_PADDING, is_test: bool = False) -> Array:
    """A missing id is rejected, except by `lookup_table` with `is_test`, which returns zeros for it."""
    ids = ids.squeeze(-1) if op.type == "lookup_table" else ids
    is_requested = (ids != padding_idx) | (padding_idx == NO_PADDING)
    check_ids(ids[is_requested], np.iinfo(np.int64).max)
    row_indexes = np.where(is_requested, _find_row_indexes(w, ids), -1)
    if (missing_ids := ids[is_requested & (row_indexes < 0)]).size and not (is_test and op.type == "lookup_table"):
        raise ValueError(f"id {missing_ids[0]} is not among the {len(w.rows)} rows of table W")
    result = np.zeros((*ids.shape, *w.data.shape[1:]), w.data.dtype)
    result[row_indexes >= 0] = w.data[row_indexes[row_indexes >= 0]]
    return result


def _infer_dynamic_rows_type(op: Op, types: Types) -> TensorType:
    source = get_slot_type(op, types, "X")
    return source.with_shape((None, *source.shape[1:]))


@kernel("merge_selected_rows", types=_infer_dynamic_rows_type)
def merge_selected_rows(x: SelectedRows) -> SelectedRows:
    rows, row_indexes = np.unique(x.rows, return_inverse=True)
    data = np.zeros((len(rows), *x.data.shape[1:]), x.data.dtype)
    np.add.at(data, row_indexes, x.data)
    return SelectedRows(rows, x.height, data)


@kernel(
    "get_tensor_from_selected_rows",
    types=lambda op, types: replace(_infer_dynamic_rows_type(op, types), kind=VarKind.TENSOR),
)
def get_tensor_from_selected_rows(x: SelectedRows) -> Array:
    return x.data


@kernel("assign", "share_data", on=SPARSE, types=make_same_type_rule("X"))
def assign(x: SelectedRows) -> SelectedRows:
    return x


@kernel("scale", on=SPARSE, types=make_same_type_rule("X"), operands={"scale": ["ScaleTensor"]})
def scale(x: SelectedRows, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> SelectedRows:
    factor, shift = np.array([scale, bias]).astype(x.data.dtype)
    return replace(x, data=x.data * factor + shift if bias_after_scale else (x.data + shift) * factor)


def _infer_sum_type(op: Op, types: Types) -> TensorType:
    return next(
        (types[name] for name in op.inputs["X"] if types[name].kind is not SPARSE), _infer_dynamic_rows_type(op, types)
    )


@kernel("sum", on=SPARSE, types=_infer_sum_type)
def sum_(x: list[Array | SelectedRows]) -> Array | SelectedRows:
    """The result is sparse only if every input is."""
    tables = [operand for operand in x if isinstance(operand, SelectedRows)]
    dense = [operand for operand in x if not isinstance(operand, SelectedRows)]
    if len(heights := {table.height for table in tables} | {len(operand) for operand in dense}) > 1:
        raise ValueError(f"all inputs in X must have the same height, got {sorted(heights)}")
    rows, data = np.concatenate([table.rows for table in tables]), np.concatenate([table.data for table in tables])
    if not dense:
        return merge_selected_rows(SelectedRows(rows, tables[0].height, data))
    total = np.sum(dense, 0, dense[0].dtype)
    check_ids(rows, len(total))
    np.add.at(total, rows, data)
    return total
