"""The table of ONNX nodes, against ONNX Runtime, for the cases that only users' lowerings and edge inputs reach."""

import ast
from pathlib import Path

import numpy as np
import onnx
import pytest

import oarlock.ops
from oarlock.engines import CompileOptions, get_reference_engine
from oarlock.engines.pytorch.nodes import NODE_RULES
from oarlock.ops import Builder, TensorType
from oarlock.ops.lowering.export import export
from oarlock.ops.lowering.signature import make_signature
from tests.support.answers import assert_same_answers

PLACED_ON_CPU = {"RoiAlign", "Unique"}
RNG = np.random.default_rng(0)
IMAGE = RNG.standard_normal((2, 4, 7, 6), "float32")
DUPLICATES = RNG.integers(0, 3, (500, 4))
RESIZE_SIZES = [[2, 4, 3, 11], [2, 4, 1, 1], [2, 4, 14, 12]]
INT64_MIN, INT64_MAX = np.iinfo("int64").min, np.iinfo("int64").max

CASES = {
    "unary": lambda g, x: [g.node(name, x)[0] for name in ("Softsign", "Mish", "Sign", "Tan", "Sinh", "Asinh")],
    "comparisons": lambda g, x: [g.Greater(x, 0.1), g.GreaterOrEqual(x, x), g.Xor(x < 0, x < 1), g.Sum(x, x, x)],
    "sign of NaN": lambda g, x: [g.Sign(g.Sqrt(x))],
    "triangles": lambda g, x: [g.Trilu(x, np.array(1), upper=0), g.Trilu(x)],
    "size": lambda g, x: [g.Size(x), g.Transpose(x), g.Flatten(x, axis=-1), g.Flatten(x, axis=0)],
    "reversed slices": lambda g, x: [
        g.Slice(x, [start], [end], [2], [step])
        for start in (-100, -7, -2, 0, 3, 6, INT64_MAX)
        for end in (INT64_MIN, -8, -7, -1, 0, 4, 50)
        for step in (-1, -3, 2)
    ],
    "pads": lambda g, x: [g.Pad(x, [2, 1, 0, 3], None, [2, -1], mode=mode) for mode in ("edge", "reflect", "wrap")],
    "cropping pad": lambda g, x: [g.Pad(x, [0, 0, -1, 2, 0, 1, 1, -3], np.float32(1.5))],
    "uneven split": lambda g, x: g.node("Split", x, output_count=3, axis=2, num_outputs=3),
    "cumulative sums": lambda g, x: [g.CumSum(x, 2, exclusive=e, reverse=r) for e in (0, 1) for r in (0, 1)],
    "empty reductions": lambda g, x: [
        g.node(name, g.slice(x, 2, 0, 0), [2])[0] for name in ("ReduceMax", "ReduceMin", "ReduceSum", "ReduceProd")
    ],
    "ties": lambda g, x: [
        g.ArgMax(g.Floor(x), axis=3),
        g.ArgMin(g.Floor(x), axis=2, keepdims=0),
        *g.node("TopK", g.Floor(x), [3], output_count=2, largest=0),
    ],
    "duplicate indexes": lambda g, x: [
        g.ScatterElements(g.reshape(x, [-1, 4]), DUPLICATES, RNG.standard_normal((500, 4), "float32"), reduction=name)
        for name in ("none", "add", "max")
    ],
    "nearest": lambda g, x: [
        g.Resize(x, None, None, sizes, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
        for sizes in RESIZE_SIZES
        for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    ],
    "linear and cubic": lambda g, x: [
        g.Resize(x, None, None, sizes, mode=mode, coordinate_transformation_mode=alignment)
        for sizes in RESIZE_SIZES
        for mode in ("linear", "cubic")
        for alignment in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    ],
    "uneven pooling": lambda g, x: [
        g.node(name, x, kernel_shape=[3, 3], strides=[2, 1], pads=[2, 0, 1, 2], **attrs)[0]
        for name, attrs in [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
    ],
}


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_nodes_match_onnx_runtime(engine, name, is_static):
    g = Builder()
    outputs = CASES[name](g, g.input("x", TensorType.of("float32", IMAGE.shape if is_static else [None, 4, None, 6])))
    graph = export(g, outputs)
    assert engine.supports_graph(make_signature(g, outputs))
    compiled = engine.compile_graph(graph, CompileOptions(host_outputs=frozenset(graph.outputs), is_recurring=True))
    with engine.use_stream():
        actual = compiled.run([engine.copy_to_device(IMAGE)])
    assert_same_answers(actual, get_reference_engine().compile_graph(graph, CompileOptions()).run([IMAGE]))


@pytest.mark.parametrize(
    "lower",
    [
        lambda g, x: g.Celu(x),
        lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], ceil_mode=1),
        lambda g, x: g.Resize(x, None, None, [2, 4, 3, 3], mode="linear", antialias=1),
    ],
    ids=["node type", "ceil_mode", "antialias"],
)
def test_unknown_node_type_or_attribute_is_unsupported(engine, lower):
    g = Builder()
    output = lower(g, g.input("x", TensorType.of("float32", IMAGE.shape)))
    assert not engine.supports_graph(make_signature(g, [output]))


def test_every_node_type_that_a_lowering_names_has_a_rule():
    names = set()
    for path in Path(oarlock.ops.__file__).with_name("families").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            names.add(node.attr if isinstance(node, ast.Attribute) else getattr(node, "value", None))
    node_types = names & {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    assert len(node_types) > 70
    assert node_types - NODE_RULES.keys() <= PLACED_ON_CPU
