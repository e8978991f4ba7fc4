"""Each rewrite for ONNX Runtime matches NumPy, and is applied only where it is valid."""

import numpy as np
import onnx
import pytest

import oarlock
from oarlock.engines.ort import rewrites
from tests.passes.harness import conv, op
from tests.support.answers import assert_same_answers
from tests.support.models import noise
from tests.support.tiny_models import build

CHANNEL_COUNT = 20  # not a multiple of ONNX Runtime's channel block size
IMAGE = noise((2, CHANNEL_COUNT, 5, 7))
FILTER = noise((CHANNEL_COUNT, CHANNEL_COUNT, 1, 1), 1)
FEATURES = np.maximum(np.einsum("oc,nchw->nohw", FILTER[:, :, 0, 0], IMAGE), 0)


def run_rewritten(ops, expected, weights=(), x=IMAGE):
    """Check the outputs against `expected`, and return the node types of the rewritten graph."""
    declared_shape = [-1, *x.shape[1:]] if x.ndim > 1 else x.shape
    program = build({"x": (x.dtype, declared_shape)}, ops, dict.fromkeys(expected, (x.dtype, None)), dict(weights))
    model = oarlock.Model(program, engine="onnxruntime", passes=False, warm_up=False)
    assert_same_answers(model.run({"x": x}), expected)
    graph = model.context.regions[0].compiler.lower_region().graph
    rewritten = onnx.GraphProto.FromString(graph.model.graph.SerializeToString())
    rewrites.rewrite(rewritten, graph.float_shapes)
    return [node.op_type for node in rewritten.node]


@pytest.mark.parametrize("is_product_fetched", [False, True])
@pytest.mark.parametrize(
    ("shape", "is_per_channel"), [((1,), True), ((1, CHANNEL_COUNT, 1, 1), True), ((7,), False), ((5, 1), False)]
)
def test_per_channel_affine_after_conv_becomes_batch_norm(shape, is_per_channel, is_product_fetched):
    gain, shift = noise(shape, 2), noise(shape, 3)
    ops = [
        conv(),
        op("relu", "c", "r"),
        op("elementwise_mul", {"X": "gain", "Y": "r"}, "scaled", axis=-1),
        op("elementwise_add", {"X": "scaled", "Y": "shift"}, "y", axis=-1),
    ]
    expected = {"y": FEATURES * gain + shift} | ({"scaled": FEATURES * gain} if is_product_fetched else {})
    node_types = run_rewritten(ops, expected, {"w": FILTER, "gain": gain, "shift": shift})
    assert ("BatchNormalization" in node_types) == is_per_channel
    assert ("Mul" in node_types) == (is_product_fetched or not is_per_channel)


@pytest.mark.parametrize("factors", [("x", "gate"), ("gate", "x")])
@pytest.mark.parametrize("terms", [("x", "gated"), ("gated", "x")])
def test_residual_gate_is_factored(factors, terms):
    ops = [
        op("reduce_mean", "x", "mean", dim=[2, 3], keep_dim=True),
        op("hard_sigmoid", "mean", "gate", slope=0.2, offset=0.5),
        op("elementwise_mul", dict(zip("XY", factors, strict=True)), "gated", axis=-1),
        op("elementwise_add", dict(zip("XY", terms, strict=True)), "y", axis=-1),
    ]
    gate = np.clip(0.2 * IMAGE.mean((2, 3), keepdims=True) + 0.5, 0, 1)
    assert run_rewritten(ops, {"y": IMAGE + IMAGE * gate})[-3:] == ["Add", "Mul", "Identity"]


@pytest.mark.parametrize("row_count", [0, 2])
@pytest.mark.parametrize(("axis", "is_rewritten"), [(1, True), (-3, True), (2, True), (-1, False)])
def test_decomposed_softmax_handles_large_and_infinite_logits(axis, is_rewritten, row_count):
    x = IMAGE[:row_count] * 200
    x[:, 0, 0, 0] = -np.inf
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    node_types = run_rewritten(
        [op("softmax", "x", "y", axis=axis)], {"y": exponentials / exponentials.sum(axis, keepdims=True)}, x=x
    )
    assert ("Softmax" not in node_types) == is_rewritten


@pytest.mark.parametrize("shape", [(7,), (3, 7), (0, 7), (2, 3, 7)])
def test_matmul_vector_operand_becomes_column(shape):
    x, vector = noise(shape), noise((7,), 1)
    node_types = run_rewritten(
        [op("matmul_v2", {"X": "x", "Y": "v"}, "y")], {"y": np.asarray(x @ vector)}, {"v": vector}, x
    )
    assert ("Squeeze" in node_types) == (len(shape) > 1)
