"""Small models for the readers' tests, built without Paddle."""

import json

import numpy as np

from oarlock.formats import write_program
from oarlock.formats.records import write_record
from oarlock.program import BlockRef, Program, VarKind

PIR_DTYPE_TAGS = {
    "float32": "0.t_f32",
    "float64": "0.t_f64",
    "int32": "0.t_i32",
    "int64": "0.t_i64",
    "bool": "0.t_bool",
}
WEIGHTS = {
    "fc_10.b": np.array([1, 2, 3], "float32"),
    "fc_2.w": np.arange(6, dtype="float32").reshape(2, 3),
}
X = np.array([[4, -1]], "float32")


def make_legacy_program():
    """y = relu(x @ w + b), doubled in a branch whose condition is always true."""
    program = Program(op_versions={"elementwise_add": 1})
    main = program.blocks[0]
    main.add_var("feed", persistable=True, kind=VarKind.FEED_LIST)
    main.add_var("fetch", persistable=True, kind=VarKind.FETCH_LIST)
    main.add_var("x", "float32", [-1, 2])
    main.add_var("go", "bool", [1])
    for name in ("product", "sum", "y"):
        main.add_var(name, "float32", [-1, 3])
    for name, value in WEIGHTS.items():
        program.add_weight(name, value)
    body = program.add_block()
    body.add_op("scale", {"X": "y"}, {"Out": "y"}, scale=2.0, bias=0.0, bias_after_scale=True)
    main.add_op("feed", {"X": "feed"}, {"Out": "x"}, col=0)
    main.add_op("matmul_v2", {"X": "x", "Y": "fc_2.w"}, {"Out": "product"}, trans_x=False, trans_y=False)
    main.add_op("elementwise_add", {"X": "product", "Y": "fc_10.b"}, {"Out": "sum"}, axis=-1)
    main.add_op("relu", {"X": "sum"}, {"Out": "y"})
    main.add_op("fill_constant", {}, {"Out": "go"}, shape=[1], dtype=0, value=1.0)
    main.add_op("conditional_block", {"Cond": "go"}, {}, sub_block=BlockRef(1), is_scalar_condition=True)
    main.add_op("fetch", {"X": "y"}, {"Out": "fetch"}, col=0)
    return program


def save_records(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        for value in values:
            write_record(stream, value)


def save_pdmodel(model_directory, program=None):
    write_program(program or make_legacy_program(), model_directory)
    return model_directory


def save_fluid(model_directory, program=None):
    """One file for each weight."""
    program = program or make_legacy_program()
    save_pdmodel(model_directory, program)
    (model_directory / "model.pdmodel").rename(model_directory / "__model__")
    (model_directory / "model.pdiparams").unlink()
    for name, value in program.weights.items():
        save_records(model_directory / name, value)
    return model_directory


def tensor(*shape, dtype="float32"):
    return {"#": "0.t_dtensor", "D": [{"#": PIR_DTYPE_TAGS[dtype]}, list(shape), "NCHW", [], 0]}


def make_attribute(name, value):
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [make_attribute(name, item) for item in value]}
    tag = {bool: "0.a_bool", int: "0.a_i64", float: "0.a_f64", str: "0.a_str"}[type(value)]
    return {"#": "1.a_dtype" if name == "dtype" else tag, "D": value}


def op(op_name, operands, results, *bodies, **attrs):
    """`results` maps ids to types."""
    node = {
        "#": op_name,
        "A": [{"AT": make_attribute(key, value), "N": key} for key, value in attrs.items()],
        "I": [{"%": operand} for operand in operands],
        "O": [{"%": result, "TT": value_type} for result, value_type in results.items()],
    }
    return node | {"regions": [{"blocks": [body]} for body in bodies]} if bodies else node


def make_block(*ops, arguments=None):
    return {"args": [{"#": key, "TT": value_type} for key, value_type in (arguments or {}).items()], "ops": list(ops)}


def data(result, name, *shape, dtype="float32"):
    return op("1.data", [], {result: tensor(*shape, dtype=dtype)}, name=name, shape=list(shape), dtype=dtype)


def make_full(result, value, *shape, dtype="float32"):
    return op("1.full", [], {result: tensor(*shape, dtype=dtype)}, shape=list(shape), value=value, dtype=dtype)


def fetch(operand, name="y", col=0):
    return op("1.fetch", [operand], {1000 + col: tensor()}, name=name, col=col)


def document(*ops, version=4):
    header = {"magic": "pir", "trainable": False, "version": version}
    return {"base_code": header, "program": {"regions": [{"blocks": [make_block(*ops)]}]}}


def make_pir_document():
    """x @ w + b, doubled by a loop of one iteration, passed through a branch and concatenated with itself."""
    matrix_type = tensor(-1, 3)
    loop = make_block(
        make_full(8, 2.0, 1),
        op("1.scale", [-1, 8], {9: matrix_type}, bias=0.0, bias_after_scale=True),
        make_full(10, 0.0, dtype="bool"),
        op("2.yield", [10, 9], {}),
        arguments={-1: matrix_type},
    )
    branches = (
        make_block(op("1.relu", [7], {12: matrix_type}), op("2.yield", [12], {})),
        make_block(op("2.yield", [7], {})),
    )
    return document(
        {"#": "p", "A": [0, 1, 1, "fc_2.w"], "O": {"%": 1, "TT": tensor(2, 3)}},
        {"#": "p", "A": [0, 1, 1, "fc_10.b"], "O": {"%": 2, "TT": tensor(3)}},
        data(3, "x", -1, 2),
        op("1.matmul", [3, 1], {4: matrix_type}, transpose_x=False, transpose_y=False),
        op("1.add", [4, 2], {5: matrix_type}),
        make_full(6, 1.0, dtype="bool"),
        op("1.while", [6, 5], {7: matrix_type}, loop),
        op("1.if", [6], {11: matrix_type}, *branches),
        op("0.combine", [11, 11], {13: {"#": "0.t_vec", "D": [matrix_type, matrix_type]}}),
        make_full(14, 1.0, 1, dtype="int32"),
        op("1.concat", [13, 14], {15: tensor(-1, 6)}),
        fetch(15),
    )


def save_pir(model_directory, content=None):
    model_directory.mkdir(exist_ok=True)
    (model_directory / "model.json").write_text(json.dumps(content or make_pir_document()))
    if content is None:
        save_records(model_directory / "model.pdiparams", *WEIGHTS.values())
    return model_directory


SAVERS = {"fluid": save_fluid, "pdmodel": save_pdmodel, "pir": save_pir}


def summarise_program(program):
    """The program without its weights, in a form that compares attribute types as well as values."""
    blocks = [
        (block.index, block.parent, block.vars, [(op.type, op.inputs, op.outputs, repr(op.attrs)) for op in block.ops])
        for block in program.blocks
    ]
    return blocks, program.op_versions


def assert_weights_equal(program, expected=WEIGHTS):
    assert program.weights.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_array_equal(program.weights[name], value, strict=True)
