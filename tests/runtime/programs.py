"""Small programs for the executor's tests."""

import numpy as np

import oarlock
from oarlock.ops import kernel
from oarlock.program import Array, BlockRef, Program

X = np.arange(8, dtype="float32").reshape(2, 4)
FAST_OPTIONS = {"engine": "onnxruntime", "threads": 1}


@kernel("test_fail_if_negative", types=lambda op, types: types[op.inputs["X"][0]])
def _fail_if_negative(x: Array) -> Array:
    if (x < 0).any():
        raise ValueError("a value is negative")
    return x + 0


def declare_variables(program, *names, block=0):
    for name in names:
        program.blocks[block].add_var(name, "float32", [-1, 4])


def add_scale(block, source, target, factor=1.0, bias=0.0):
    block.add_op("scale", {"X": source}, {"Out": target}, scale=factor, bias=bias)


def add_sum(block, x, y, target):
    block.add_op("elementwise_add", {"X": x, "Y": y}, {"Out": target}, axis=-1)


def make_chain_program():
    """a = 2x; b = a + w; c = 3b; y = c + a, so y = 8x + 3w. It has no feed or fetch ops."""
    program = Program()
    declare_variables(program, "x", "a", "b", "c", "y")
    program.add_weight("w", np.ones(4, "float32"))
    block = program.blocks[0]
    add_scale(block, "x", "a", 2.0)
    add_sum(block, "a", "w", "b")
    add_scale(block, "b", "c", 3.0)
    add_sum(block, "c", "a", "y")
    return program


def make_chain_with_feed_fetch(fetches=("y",)):
    return oarlock.with_feed_fetch(make_chain_program(), ["x"], fetches)


def counter():
    """count += 1; y = x + count, where count is persistable."""
    program = Program()
    declare_variables(program, "x", "y")
    program.add_weight("count", np.zeros(1, "float32"))
    add_scale(program.blocks[0], "count", "count", bias=1.0)
    add_sum(program.blocks[0], "x", "count", "y")
    return oarlock.with_feed_fetch(program, ["x"], ["y"])


def make_failing_program():
    """Increments `count` like the counter program, then fails if y has a negative element."""
    program = counter()
    program.blocks[0].ops.insert(-1, oarlock.program.Op("test_fail_if_negative", {"X": ["y"]}, {"Out": ["y"]}))
    return program


def loop():
    """step = 2x; y = x; three times: y += step. Only the body reads `step`."""
    program = Program()
    declare_variables(program, "x", "step", "y")
    block, body = program.blocks[0], program.add_block()
    block.add_var("i", "int64", [1])
    block.add_var("condition", "bool", [1])
    program.add_weight("limit", np.array([3]))
    add_scale(block, "x", "step", 2.0)
    block.add_op("assign", {"X": "x"}, {"Out": "y"})
    block.add_op("fill_constant", {}, {"Out": "i"}, shape=[1], dtype=3, value=0.0)
    block.add_op("less_than", {"X": "i", "Y": "limit"}, {"Out": "condition"})
    add_sum(body, "y", "step", "y")
    body.add_op("increment", {"X": "i"}, {"Out": "i"}, step=1.0)
    body.add_op("less_than", {"X": "i", "Y": "limit"}, {"Out": "condition"})
    block.add_op("while", {"Condition": "condition"}, {}, sub_block=BlockRef(body.index))
    return program


def make_scope(**values):
    scope = oarlock.Scope()
    for name, value in values.items():
        scope[name] = value
    return scope
