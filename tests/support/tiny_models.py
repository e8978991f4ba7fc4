"""Small programs constructed directly, so that serving can be tested without Paddle or any data."""

import itertools

import numpy as np

from oarlock.formats import write_program
from oarlock.program import BlockRef, Program, VarKind

ECHOED_DTYPES = ("bool", "uint8", "int32", "int64", "float16", "float64")


def build(inputs, ops, outputs, weights=None):
    """`inputs` and `outputs` map names to (dtype, shape) or (dtype, shape, LoD levels).

    Each op is (type, input slots, output slots, attributes).
    """
    program = Program()
    block = program.blocks[0]
    block.add_var("feed", persistable=True, kind=VarKind.FEED_LIST)
    block.add_var("fetch", persistable=True, kind=VarKind.FETCH_LIST)
    for name, (dtype, shape, *lod_levels) in (inputs | outputs).items():
        block.add_var(name, dtype, shape, lod_level=sum(lod_levels))
    for name, value in (weights or {}).items():
        program.add_weight(name, value)
    for column, name in enumerate(inputs):
        block.add_op("feed", {"X": "feed"}, {"Out": name}, col=column)
    for op_type, input_slots, output_slots, attributes in ops:
        for name in block.add_op(op_type, input_slots, output_slots, **attributes).output_names:
            if name not in block.vars:
                block.add_var(name, "float32")
    for column, name in enumerate(outputs):
        block.add_op("fetch", {"X": name}, {"Out": "fetch"}, col=column)
    return program


def save(program, directory, settings=None):
    write_program(program, directory)
    if settings is not None:
        (directory / "oarlock.yaml").write_text(settings)
    return directory


def affine(coefficient=2.0):
    """y = coefficient * (x + 1), for rows of 4. Two weights hold it, so mixing two versions changes the output."""
    ops = [
        ("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "product"}, {}),
        ("elementwise_add", {"X": "product", "Y": "b"}, {"Out": "y"}, {"axis": -1}),
    ]
    weights = {"w": np.eye(4, dtype="float32") * coefficient, "b": np.full(4, coefficient, "float32")}
    return build({"x": ("float32", [-1, 4])}, ops, {"y": ("float32", [-1, 4])}, weights)


def echo(dtype="float32", rank=2, lod_level=0):
    """y = x."""
    declaration = (dtype, [-1] * rank, lod_level)
    return build({"x": declaration}, [("assign", {"X": "x"}, {"Out": "y"}, {})], {"y": declaration})


def sum_and_difference():
    declaration = ("float32", [-1, -1])
    ops = [
        ("elementwise_add", {"X": "a", "Y": "b"}, {"Out": "sum"}, {"axis": -1}),
        ("elementwise_sub", {"X": "a", "Y": "b"}, {"Out": "difference"}, {"axis": -1}),
    ]
    return build({"a": declaration, "b": declaration}, ops, {"sum": declaration, "difference": declaration})


def lookup(padding_idx=-1):
    """The table has 100 rows, and row i is [i + 1, i + 1]."""
    table = np.repeat(np.arange(1, 101, dtype="float32")[:, None], 2, axis=1)
    ops = [("lookup_table_v2", {"Ids": "ids", "W": "table"}, {"Out": "rows"}, {"padding_idx": padding_idx})]
    return build({"ids": ("int64", [-1])}, ops, {"rows": ("float32", [-1, 2])}, {"table": table})


def sequence_sum():
    ops = [("sequence_pool", {"X": "x"}, {"Out": "y"}, {"pooltype": "SUM"})]
    return build({"x": ("float32", [-1, 2], 1)}, ops, {"y": ("float32", [-1, 2])})


def softmax_over_rows():
    """Each row of the output depends on every row of the input."""
    declaration = ("float32", [-1, 4])
    return build({"x": declaration}, [("softmax", {"X": "x"}, {"Out": "y"}, {"axis": 0})], {"y": declaration})


def outer_product():
    """An input of n rows gives an output of n * n elements."""
    ops = [("matmul_v2", {"X": "x", "Y": "x"}, {"Out": "y"}, {"trans_y": True})]
    return build({"x": ("float32", [-1, 1])}, ops, {"y": ("float32", [-1, -1])})


def counter():
    """Counts from 0 to x in a loop, which never ends if x exceeds 2**24, where float32 stops incrementing."""
    compare = ("less_than", {"X": "y", "Y": "x"}, {"Out": "condition"}, {})
    ops = [
        ("scale", {"X": "x"}, {"Out": "y"}, {"scale": 0.0}),
        compare,
        ("while", {"Condition": "condition", "X": ["x", "y"]}, {"Out": ["y", "condition"]}, {"sub_block": BlockRef(1)}),
    ]
    program = build({"x": ("float32", [1])}, ops, {"y": ("float32", [1])})
    program.blocks[0].add_var("condition", "bool", [1])
    body = program.add_block()
    body.add_op("scale", {"X": "y"}, {"Out": "y"}, bias=1.0)
    body.add_op(*compare[:3])
    return program


def mlp(widths=(256, 256, 256, 10), seed=0):
    rng = np.random.default_rng(seed)
    ops, weights, value = [], {}, "x"
    for layer, (fan_in, fan_out) in enumerate(itertools.pairwise(widths)):
        weights[f"w{layer}"] = rng.standard_normal((fan_in, fan_out), "float32") * np.float32((2 / fan_in) ** 0.5)
        ops.append(("matmul_v2", {"X": value, "Y": f"w{layer}"}, {"Out": f"linear{layer}"}, {}))
        value = "y" if layer == len(widths) - 2 else f"hidden{layer}"
        ops.append(("relu", {"X": f"linear{layer}"}, {"Out": value}, {}))
    return build({"x": ("float32", [-1, widths[0]])}, ops, {"y": ("float32", [-1, widths[-1]])}, weights)


def make_conv_program(seed=0):
    """A 3x3 conv and a relu, from 3 channels to 8, for any height and width."""
    weights = {"filter": np.random.default_rng(seed).standard_normal((8, 3, 3, 3), "float32")}
    ops = [
        ("conv2d", {"Input": "x", "Filter": "filter"}, {"Output": "map"}, {"paddings": [1, 1], "strides": [1, 1]}),
        ("relu", {"X": "map"}, {"Out": "y"}, {}),
    ]
    return build({"x": ("float32", [-1, 3, -1, -1])}, ops, {"y": ("float32", [-1, 8, -1, -1])}, weights)


def detector():
    """Outputs the boxes (of 3 per image) that score over 0.5, as [label, score, corners], and their count per image."""
    attributes = {"score_threshold": 0.5, "nms_top_k": 10, "keep_top_k": 10, "background_label": -1}
    output_slots = {"Out": "found", "Index": "index", "NmsRoisNum": "counts"}
    ops = [("multiclass_nms3", {"BBoxes": "boxes", "Scores": "scores"}, output_slots, attributes)]
    inputs = {"boxes": ("float32", [-1, 3, 4]), "scores": ("float32", [-1, 1, 3])}
    return build(inputs, ops, {"found": ("float32", [-1, 6]), "counts": ("int32", [-1])})


def save_assortment(directory):
    """Save every model that the API tests use."""
    models = {
        "affine": affine(),
        "echo": echo(),
        "scalar": echo(rank=0),
        "ragged": echo("int64", lod_level=2),
        "pair": sum_and_difference(),
        "lookup": lookup(),
        "pool": sequence_sum(),
        "模型 v2": affine(3.0),
        **{f"echo_{dtype}": echo(dtype) for dtype in ECHOED_DTYPES},
    }
    for name, program in models.items():
        save(program, directory / name)
    weights = save(affine(), directory / "truncated") / "model.pdiparams"
    weights.write_bytes(weights.read_bytes()[:-9])
    return directory
