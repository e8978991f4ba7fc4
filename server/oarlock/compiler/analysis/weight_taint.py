"""Finds the variables that would reveal a model's weights to a client that fetched them."""

import enum
from collections import ChainMap
from collections.abc import MutableMapping, Sequence

from oarlock.program import Op, Program
from oarlock.program.dataflow import SHAPE_READING_OPS


class _Taint(enum.IntEnum):
    """What a value is computed from. An op's result takes the greatest of its inputs'."""

    NONE = 0
    WEIGHTS_ONLY = 1
    FEEDS = 2


def find_weight_variables(program: Program) -> set[str]:
    """The weights, and every variable that may end a run holding a value computed from weights and no feed."""
    taints = dict.fromkeys(program.weights, _Taint.WEIGHTS_ONLY)
    _propagate_taint(program, program.blocks[0].ops, taints)
    return program.weights.keys() | {name for name, taint in taints.items() if taint is _Taint.WEIGHTS_ONLY}


def _propagate_taint(program: Program, ops: Sequence[Op], taints: MutableMapping[str, _Taint]) -> None:
    for op in ops:
        if op.bodies:
            while _propagate_through_bodies(program, op, taints) and op.type == "while":
                pass
        elif op.type != "fetch":
            read = [taints.get(name, _Taint.NONE) for name in op.input_names if op.type not in SHAPE_READING_OPS]
            if op.type in ("select_input", "expand_as", "expand_as_v2"):  # these pass one of X through unchanged
                read = [_join_taints(*(taints.get(name, _Taint.NONE) for name in op.inputs.get("X", ())))]
            taint = _Taint.FEEDS if op.type == "feed" else max(read, default=_Taint.NONE)
            taints.update(dict.fromkeys(op.output_names, taint))


def _propagate_through_bodies(program: Program, op: Op, taints: MutableMapping[str, _Taint]) -> bool:
    """A body may or may not run. Returns whether anything changed."""
    changes: dict[str, _Taint] = {}
    for index in op.bodies:
        written: dict[str, _Taint] = {}
        _propagate_taint(program, program.blocks[index].ops, ChainMap(written, taints))
        for name, taint in written.items():
            changes[name] = _join_taints(taint, changes.get(name, taint), taints.get(name, taint))
    changed = any(taints.get(name) != taint for name, taint in changes.items())
    taints.update(changes)
    return changed


def _join_taints(*taints: _Taint) -> _Taint:
    return _Taint.WEIGHTS_ONLY if _Taint.WEIGHTS_ONLY in taints else max(taints, default=_Taint.NONE)
