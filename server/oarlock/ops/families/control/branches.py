"""Ops that route values into and out of branches, and assertions."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.ops import Builder, TensorType, Value, kernel, lowers
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.program import Array, Op, Stored

_MAX_PRINTED_ELEMENTS = 20  # per tensor, in the message of a failed assertion


def _get_branch_index(mask: Array, branch_count: int) -> int:
    if not 0 <= (index := int(mask.item())) < branch_count:
        raise ValueError(f"branch index {index} is outside the range [0, {branch_count})")
    return index


def _infer_select_input_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    """If the candidates differ in dtype or rank, a constant or a scalar is probably a placeholder."""
    candidates = sorted(
        (types[name] for name in op.inputs["X"]), key=lambda tensor: (tensor.const is None, tensor.rank)
    )
    return functools.reduce(TensorType.join, candidates)


@kernel("select_input", types=_infer_select_input_type, lod=None)
def select_input(x: list[Stored | None], mask: Array) -> Stored | None:
    """The output of a branch that did not run has no value, and reading it rejects the run."""
    return x[_get_branch_index(mask, len(x))]


@kernel("select_output", types=lambda op, types: [get_slot_type(op, types, "X")] * len(op.outputs["Out"]), lod=None)
def select_output(x: Stored, mask: Array, op: Op) -> list[Stored | None]:
    selected_index = _get_branch_index(mask, branch_count := len(op.outputs["Out"]))
    return [x if index == selected_index else None for index in range(branch_count)]


@kernel("assert", types=lambda op, types: None, lod=None)
def assert_(cond: Array, data: Sequence[Array] = (), *, summarize: int = -1) -> None:
    if not cond.all():
        printed_count = min(summarize, _MAX_PRINTED_ELEMENTS) if summarize > 0 else _MAX_PRINTED_ELEMENTS
        details = ", ".join(str(tensor.ravel()[:printed_count].tolist()) for tensor in data)
        raise ValueError(f"an assertion in the model failed{': ' if details else ''}{details}")


@lowers("is_empty", lod=None)
def is_empty(g: Builder, x: Value) -> Value:
    if 0 in x.shape or None not in x.shape:
        return g.constant(np.array(0 in x.shape))
    return g.Equal(g.ReduceMin(g.dims(x), keepdims=0), 0)
