"""Helpers that construct programs directly, for cases that Paddle cannot export."""

import numpy as np

from oarlock import Model, Program
from oarlock.program import BlockRef, SelectedRows, VarKind, code_of


def as_model(program, feeds, fetches, **options):
    """Add feed ops declared like `feeds` (a LoD tensor's row count is dynamic) and fetch ops, and load the result."""
    program = program.copy()
    block = program.blocks[0]
    compute_ops, block.ops = block.ops, []
    for column, (name, value) in enumerate(feeds.items()):
        shape = [-1, *value.shape[1:]] if hasattr(value, "lod") else value.shape
        if name not in block.vars:
            block.add_var(name, value.dtype, shape, lod_level=len(getattr(value, "lod", ())))
        block.add_op("feed", {"X": "feed"}, {"Out": name}, col=column)
    block.ops += compute_ops
    for column, name in enumerate(fetches):
        block.add_op("fetch", {"X": name}, {"Out": "fetch"}, col=column)
    return Model(program, **{"threads": 1, "warm_up": False} | options)


def run_op(op_type, inputs, outputs=("Out",), /, **attrs):
    """The outputs of one op. SelectedRows become parameters and all other inputs are fed."""
    program, feeds, slots = Program(), {}, {}
    for slot, argument in inputs.items():
        values_by_name = (
            {f"{slot}{i}": value for i, value in enumerate(argument)}
            if isinstance(argument, list)
            else {slot: argument}
        )
        slots[slot] = list(values_by_name)
        for name, value in values_by_name.items():
            if isinstance(value, SelectedRows):
                program.weights[name] = value
                program.blocks[0].add_var(name, value.data.dtype, persistable=True, kind=VarKind.SELECTED_ROWS)
            else:
                feeds[name] = value
    program.blocks[0].add_op(op_type, slots, {slot: f"out.{slot}" for slot in outputs}, **attrs)
    return list(as_model(program, feeds, [f"out.{slot}" for slot in outputs]).run(feeds).values())


def add_fill_constant(block, name, value, shape=(), dtype=np.int64):
    block.add_op("fill_constant", {}, {"Out": name}, shape=list(shape), value=value, dtype=code_of(dtype))


def binary(block, op_type, x, y, out):
    block.add_op(op_type, {"X": x, "Y": y}, {"Out": out})


def add_branch(program, block, condition, sides=1):
    """Returns the empty bodies: the true branch, then the false one if `sides` is 2."""
    bodies = [program.add_block(block.index) for _ in range(sides)]
    attrs = {name: BlockRef(body.index) for name, body in zip(("sub_block", "else_block"), bodies, strict=False)}
    block.add_op("conditional_block", {"Cond": condition}, {}, is_scalar_condition=True, **attrs)
    return bodies


def add_counted_loop(program, block, limit, counter="i"):
    """Returns the body, in which `counter` runs from 1 to the value of the variable `limit`."""
    add_fill_constant(block, counter, 0)
    binary(block, "less_than", counter, limit, f"{counter}.condition")
    body = program.add_block(block.index)
    block.add_op("while", {"Condition": f"{counter}.condition"}, {}, sub_block=BlockRef(body.index))
    body.add_op("increment", {"X": counter}, {"Out": counter}, step=1)
    binary(body, "less_than", counter, limit, f"{counter}.condition")
    return body
