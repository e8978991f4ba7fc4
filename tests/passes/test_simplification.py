"""Identity removal, dead code elimination, constant folding and `fc` fusion."""

import numpy as np
import pytest

from tests.passes.harness import IMAGE, OptimisedModel, conv, op
from tests.support.models import noise

IDENTITY_OPS = [
    ("assign", {}),
    ("share_data", {}),
    ("scale", {"scale": 1.0, "bias": 0.0}),
    ("cast", {"out_dtype": 5}),
    ("dropout", {"dropout_prob": 0.5, "is_test": True, "dropout_implementation": "upscale_in_train"}),
]


@pytest.mark.parametrize(("op_type", "attrs"), IDENTITY_OPS)
def test_identity_is_removed_inside_and_after_chain(op_type, attrs):
    ops = [conv(), op(op_type, "c", "d", **attrs), op("relu", "d", "e"), op(op_type, "e", "y", **attrs)]
    assert OptimisedModel(ops).op_types == ["conv2d"]


def test_downscaling_dropout_becomes_scale():
    ops = [op("dropout", "x", "y", dropout_prob=0.25, is_test=True, dropout_implementation="downgrade_in_infer")]
    result = OptimisedModel(ops)
    np.testing.assert_allclose(result.outputs["y"], IMAGE * 0.75)


def test_copy_is_kept_if_both_variables_are_fetched():
    result = OptimisedModel([op("relu", "x", "c"), op("assign", "c", "y")], outputs="cy")
    assert result.op_types == ["relu", "assign"]
    assert not np.shares_memory(*result.outputs.values())


def test_copy_of_overwritten_feed_is_kept():
    result = OptimisedModel([op("assign", "x", "old"), op("relu", "x", "x"), op("minus", {"X": "old", "Y": "x"}, "y")])
    assert "written more than once" in result.join_decline_reasons("identity_removal_pass")


def test_constant_folding_enables_fusion():
    ops = [op("tanh", "w", "t"), op("scale", "t", "f", scale=2.0), conv(weight="f"), op("scale", "c", "y", bias=1.0)]
    result = OptimisedModel(ops)
    assert (result.op_types, result.reports["constant_folding_pass"].rewrites) == (["conv2d"], 2)
    assert len(result.model.context.program.weights) == 2, "only the folded filter and bias should remain"


def test_large_fill_is_not_folded():
    fill = op("fill_constant", {}, "big", shape=[1200, 1000, 1], dtype=5, value=1.0)
    result = OptimisedModel(
        [fill, op("elementwise_add", {"X": "big", "Y": "x"}, "y", axis=-1)], feeds={"x": noise((1,))}
    )
    assert "elements above the input size" in result.join_decline_reasons("constant_folding_pass")


def test_random_numbers_are_not_folded():
    ops = [
        op("uniform_random", {}, "r", shape=[6], dtype=5, min=0.0, max=1.0),
        op("floor", "r", "zero"),
        op("elementwise_add", {"X": "x", "Y": "zero"}, "y", axis=-1),
    ]
    assert "uniform_random" in OptimisedModel(ops).op_types


def test_op_used_only_for_static_shape_is_removed():
    ops = [op("relu", "k", "r"), op("shape", {"Input": "r"}, "s"), op("reshape2", {"X": "x", "Shape": "s"}, "y")]
    ops.insert(0, op("reduce_sum", "x", "k", dim=[0]))
    options = {"feeds": {"x": IMAGE[:1]}}
    assert OptimisedModel(ops, **options).op_types == ["reshape2"]
    assert "relu" in OptimisedModel(ops, **options, disabled_passes=["dead_code_elimination_pass"]).op_types


def optimise_matmul_add(op_type, x, w, b, swap_operands=False, axis=-1, **attrs):
    operands = {"X": "b", "Y": "p"} if swap_operands else {"X": "p", "Y": "b"}
    ops = [op(op_type, {"X": "x", "Y": "m"}, "p", **attrs), op("elementwise_add", operands, "y", axis=axis)]
    return OptimisedModel(ops, {"m": noise(w, 1), "b": noise(b, 2)}, feeds={"x": noise(x)})


@pytest.mark.parametrize(
    ("op_type", "x", "w", "b", "options"),
    [
        ("matmul_v2", (2, 4), (4, 3), (3,), {}),
        ("matmul_v2", (2, 5, 4), (3, 4), (1, 1, 3), {"trans_y": True, "swap_operands": True}),
        ("matmul", (2, 5, 4), (3, 4), (3,), {"transpose_Y": True, "axis": 2}),
        ("mul", (2, 2, 2), (4, 3), (3,), {"x_num_col_dims": 1, "axis": 1}),
        ("mul", (2, 5, 2, 2), (4, 3), (3,), {"x_num_col_dims": 2}),
    ],
)
def test_matmul_and_bias_are_fused_into_fc(op_type, x, w, b, options):
    assert optimise_matmul_add(op_type, x, w, b, **options).op_types == ["fc"]


@pytest.mark.parametrize(
    ("op_type", "x", "w", "b", "options", "reason"),
    [
        ("matmul_v2", (2, 3, 4), (4, 3), (3,), {"axis": 1}, "not a per-column bias"),
        ("matmul_v2", (2, 4), (4, 3), (2, 3), {}, "not a per-column bias"),
        ("matmul_v2", (2, 4), (4, 3), (1, 1, 3), {}, "not a per-column bias"),
        ("matmul_v2", (4, 4), (4, 3), (3,), {"trans_x": True}, "has trans_x"),
        ("matmul", (2, 4), (4, 3), (3,), {"alpha": 0.5}, "has alpha"),
        ("matmul_v2", (2, 4), (4, 3), (3,), {"fuse_activation": "relu"}, "has fuse_activation"),
        ("matmul_v2", (2, 5, 4), (2, 4, 3), (3,), {}, "not a matrix"),
    ],
)
def test_unsupported_matmul_and_add_is_declined(op_type, x, w, b, options, reason):
    assert reason in optimise_matmul_add(op_type, x, w, b, **options).join_decline_reasons("fc_fuse_pass")
