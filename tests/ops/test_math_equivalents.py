"""Ops that neither Paddle version runs from a saved program, compared with equivalents that Paddle does run."""

import numpy as np
import pytest

from oarlock import OarlockError, Program
from tests.oracle import Api, f32, i64
from tests.support.answers import assert_same_answers, in_order
from tests.support.programs import as_model, run_op

XY = {"X": "x", "Y": "y"}
NLL = {"X": "x", "Label": "c", "Weight": "w"}
FUSED_ACTIVATIONS = {
    ("relu", 0, 0): "F.relu(z)",
    ("relu6", 6, 0): "F.relu6(z)",
    ("relu6", 0, 6): "F.relu6(z)",
    ("leaky_relu", 0.3, 0): "F.leaky_relu(z, 0.3)",
    ("clip", -1, 2): "z.clip(-1, 2)",
    ("abs", 0, 0): "z.abs()",
    ("sqrt", 0, 0): "z.sqrt()",
    ("tanh", 0, 0): "z.tanh()",
    ("sigmoid", 0, 0): "F.sigmoid(z)",
    ("swish", 1, 0): "F.swish(z)",
    ("mish", 20, 0): "F.mish(z)",
    ("hard_swish", 1 / 6, 0.5): "F.hardswish(z)",
    ("hard_sigmoid", 0.2, 0.4): "F.hardsigmoid(z, 0.2, 0.4)",
    ("gelu_erf", 0, 0): "F.gelu(z)",
    ("gelu_tanh", 0, 0): "F.gelu(z, True)",
}
EQUIVALENTS = [
    *(
        ("fused_elementwise_mul", XY, {"fuse_activation": name, "fuse_alpha": alpha, "fuse_beta": beta}, equivalent)
        for (name, alpha, beta), equivalent in FUSED_ACTIVATIONS.items()
    ),
    ("fused_elementwise_add", XY, {"fused_output_scale": 3.0}, "(x + y) * 3"),
    ("fused_elementwise_sub", XY, {"fused_unsqueeze2_axes": [0, 2]}, "(x - y)[None, :, None]"),
    ("fused_elementwise_div", XY, {}, "x / y"),
    ("fused_softplus", {"X": "x"}, {"beta": 2.0, "fuse_activation": "tanh"}, "F.softplus(x, 2).tanh()"),
    ("fused_softmax_mask", {"X": "x", "Mask": "y"}, {}, "F.softmax(x + y)"),
    ("elementwise_add", {"X": "x", "Y": "column"}, {"axis": 1}, "x + column.flatten()"),
    ("less_than", {"X": "x", "Y": "v"}, {"axis": 0}, "x < v[:, None]"),
    ("isfinite", {"X": "x"}, {}, "x.isfinite().all().reshape([1])"),
    ("one_hot", {"X": "ids"}, {"depth": 10}, "F.one_hot(ids.flatten(), 10)"),
    ("diag", {"Diagonal": "v"}, {}, "paddle.diag(v)"),
    ("fill", {}, {"value": [1.0, 2.0], "shape": [2, 1], "dtype": 3}, "paddle.arange(1, 3)[:, None]"),
    # Paddle's reduction of this loss corrupts its heap.
    ("nll_loss", NLL, {"reduction": "sum"}, "F.nll_loss(x, c, w, reduction='none').sum()"),
    ("nll_loss", NLL, {}, "F.nll_loss(x, c, w, reduction='none').sum() / w.gather(c).sum()"),
    ("rnn_memory_helper", {"X": "x"}, {"dtype": 5}, "x + 0"),
    ("merge_lod_tensor_infer", {"X": "x", "Mask": "all", "InTrue": "y", "InFalse": "none"}, {"level": 0}, "y + 0"),
    ("cos_sim", XY, {}, "F.cosine_similarity(x, y)[:, None]"),
    ("squared_l2_distance", XY, {}, "(x - y).square().sum(1, keepdim=True)"),
    ("gaussian_random_batch_size_like", {"Input": "x"}, {"shape": [-1, 2], "mean": 3.0, "std": 0.0},
     "x[:, :2] * 0 + 3"),
]  # fmt: skip


@pytest.mark.parametrize("engine", ["onednn", "onnxruntime"])
def test_ops_match_their_equivalents(engine):
    source = f"z = x * y; {', '.join(equivalent for *_, equivalent in EQUIVALENTS)}"
    case = Api(
        source,
        x=f32(3, 8, low=-4, high=4),
        y=f32(3, 8, low=-4, high=4),
        v=f32(3),
        column=f32(8, 1),
        ids=i64(8, 1),
        c=i64(3, high=8),
        w=f32(8, low=0),
    )
    _, feeds, expected = case.export("legacy")["static"]
    feeds |= {"all": np.ones((3, 1), bool), "none": np.empty((0, 8), "float32")}
    program, names = Program(), [f"out{index}" for index in range(len(EQUIVALENTS))]
    for name, (op_type, slots, attrs, _) in zip(names, EQUIVALENTS, strict=True):
        program.blocks[0].add_op(op_type, slots, {"Out": name}, **attrs)
    assert_same_answers(in_order(as_model(program, feeds, names, engine=engine).run(feeds)), expected)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_division_overflow_wraps_without_trapping(dtype):
    operands = {"X": np.array([np.iinfo(dtype).min, 7], dtype), "Y": np.array([-1, -1], dtype)}
    assert run_op("elementwise_floordiv", operands)[0].tolist() == [np.iinfo(dtype).min, -7]
    assert run_op("elementwise_mod", operands)[0].tolist() == [0, 0]


def test_random_op_is_deterministic_only_with_nonzero_seed():
    def run_twice(seed):
        program = Program()
        program.blocks[0].add_op("uniform_random", {}, {"Out": "samples"}, shape=[32], seed=seed)
        model = as_model(program, {}, ["samples"])
        return [model.run({})["samples"].tolist() for _ in range(2)]

    (first, second), (third, fourth) = run_twice(7), run_twice(0)
    assert first == second
    assert third != fourth


def test_failed_assert_op_does_not_affect_next_run():
    program = Program()
    program.blocks[0].add_op("assert", {"Cond": "condition", "Data": "x"}, {})
    program.blocks[0].add_op("scale", {"X": "x"}, {"Out": "y"}, scale=2.0)
    feeds = {"condition": np.array([True]), "x": np.array([3.0], "float32")}
    model = as_model(program, feeds, ["y"])
    with pytest.raises(OarlockError, match=r"assertion.*3\.0"):
        model.run(feeds | {"condition": np.array([False])})
    assert model.run(feeds)["y"].tolist() == [6]
