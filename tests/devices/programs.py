"""Programs that mix regions, host kernels and control flow."""

import numpy as np

import oarlock
from oarlock.program import BlockRef

X = np.arange(8, dtype="float32").reshape(2, 4)


@oarlock.kernel("test_host_double", types=lambda op, types: types[op.inputs["X"][0]])
def double_on_host(x: oarlock.Array) -> oarlock.Array:
    return 2 * x


def make_program(ops, fetch=("y",), inputs=None, **weights):
    """Each op is (type, inputs, output name, attributes). The default input is `x`, of any number of rows of 4."""
    program = oarlock.Program()
    inputs = inputs or {"x": ("float32", [-1, 4])}
    for name, (dtype, shape, *lod_level) in inputs.items():
        program.blocks[0].add_var(name, dtype, shape, lod_level=sum(lod_level))
    for name, value in weights.items():
        program.add_weight(name, value)
    add_ops(program, program.blocks[0], ops)
    return oarlock.with_feed_fetch(program, list(inputs), fetch)


def add_ops(program, block, ops):
    """The attribute `sub_block` is a list of ops."""
    for op_type, inputs, output, attrs in ops:
        if "sub_block" in attrs:
            body = program.add_block(block.index)
            add_ops(program, body, attrs["sub_block"])
            attrs = attrs | {"sub_block": BlockRef(body.index)}
        block.add_op(op_type, inputs, {"Out": output} if output else {}, **attrs)


def scale(source, target, factor):
    return "scale", {"X": source}, target, {"scale": factor}


def add(x, y, target):
    return "elementwise_add", {"X": x, "Y": y}, target, {}


def double(source, target):
    return "test_host_double", {"X": source}, target, {}


def repeat(iteration_count, body):
    update_condition = "less_than", {"X": "i", "Y": "limit"}, "running", {}
    increment = "increment", {"X": "i"}, "i", {"step": 1.0}
    return [
        ("fill_constant", {}, "i", {"shape": [1], "dtype": 3, "value": 0.0}),
        ("fill_constant", {}, "limit", {"shape": [1], "dtype": 3, "value": float(iteration_count)}),
        update_condition,
        ("while", {"Condition": "running"}, None, {"sub_block": [*body, increment, update_condition]}),
    ]
