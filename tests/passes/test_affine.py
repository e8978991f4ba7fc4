"""Scaling and shifting folded into the convolution before or after it."""

import numpy as np
import pytest

from tests.passes.harness import IMAGE, OptimisedModel, conv, op
from tests.support.models import noise

WEIGHTS = {
    **{name: noise((4,), seed) for seed, name in enumerate(("gain", "shift", "mean"))},
    "variance": noise((4,), 3) ** 2 + 0.5,
    "column": noise((1, 4, 1, 1), 4),
    "one": noise((1,), 5),
}
BATCH_NORM_INPUTS = {"Scale": "gain", "Bias": "shift", "Mean": "mean", "Variance": "variance"}


def make_affine_ops(x, y, layout="NCHW"):
    """By kind, the pass that folds the op into the preceding conv, and the op."""
    axis = 1 if layout == "NCHW" else -1
    return {
        "add": ("conv_bias_fuse_pass", op("elementwise_add", {"X": x, "Y": "shift"}, y, axis=axis)),
        "norm": (
            "conv_bn_fuse_pass",
            op("batch_norm", {"X": x, **BATCH_NORM_INPUTS}, y, "Y", is_test=True, data_layout=layout),
        ),
        "mul": ("conv_affine_fuse_pass", op("elementwise_mul", {"X": "one", "Y": x}, y, axis=-1)),
        "div": ("conv_affine_fuse_pass", op("elementwise_div", {"X": x, "Y": "variance"}, y, axis=axis)),
        "sub": ("conv_affine_fuse_pass", op("elementwise_sub", {"X": x, "Y": "shift"}, y, axis=axis)),
        "sub from": ("conv_affine_fuse_pass", op("elementwise_sub", {"X": "one", "Y": x}, y, axis=-1)),
        "scale": ("conv_affine_fuse_pass", op("scale", x, y, scale=2.0, bias=3.0, bias_after_scale=False)),
        "channel": (
            "conv_affine_fuse_pass",
            op("affine_channel", {"X": x, "Scale": "gain", "Bias": "shift"}, y, data_layout=layout),
        ),
    }


AFFINE_KINDS = list(make_affine_ops("x", "y"))
CONVS = {
    "plain": ({}, (4, 4, 3, 3)),
    "grouped": ({"groups": 2}, (4, 2, 3, 3)),
    "depthwise": ({"op_type": "depthwise_conv2d", "groups": 4}, (4, 1, 3, 3)),
    "channels last": ({"data_format": "NHWC"}, (4, 4, 3, 3)),
    "transposed": ({"op_type": "conv2d_transpose", "groups": 2, "strides": [2, 2]}, (4, 2, 3, 3)),
}


def optimise_with_conv(ops, conv_kind="plain", **options):
    attrs, shape = CONVS[conv_kind]
    image = IMAGE.transpose(0, 2, 3, 1) if "data_format" in attrs else IMAGE
    return OptimisedModel(ops, WEIGHTS | {"w": noise(shape)}, feeds={"x": image}, engine="onnxruntime", **options)


@pytest.mark.parametrize("conv_kind", CONVS)
@pytest.mark.parametrize("affine_kind", AFFINE_KINDS)
def test_affine_op_is_folded_into_preceding_conv(affine_kind, conv_kind):
    attrs = CONVS[conv_kind][0]
    name, affine = make_affine_ops("c", "y", attrs.get("data_format", "NCHW"))[affine_kind]
    result = optimise_with_conv([conv(**attrs), affine], conv_kind)
    assert (len(result.ops), result.reports[name].rewrites) == (1, 1)


@pytest.mark.parametrize("conv_kind", list(CONVS)[:-1])
@pytest.mark.parametrize("affine_kind", AFFINE_KINDS)
def test_affine_op_is_folded_into_following_conv(affine_kind, conv_kind):
    attrs = CONVS[conv_kind][0]
    _, affine = make_affine_ops("x", "a", attrs.get("data_format", "NCHW"))[affine_kind]
    result = optimise_with_conv([affine, conv("a", "y", **attrs)], conv_kind)
    assert (len(result.ops), result.reports["affine_conv_fuse_pass"].rewrites) == (1, 1)


def test_chain_of_affine_ops_is_folded_completely():
    kinds = ["add", "norm", "mul", "add", "sub from"]
    ops = [
        conv(output="v0"),
        *(make_affine_ops(f"v{index}", f"v{index + 1}")[affine_kind][1] for index, affine_kind in enumerate(kinds)),
    ]
    assert optimise_with_conv(ops, outputs=["v5"]).op_types == ["conv2d"]


@pytest.mark.parametrize("padding", [{"paddings": [1, 1]}, {"padding_algorithm": "SAME"}])
def test_padding_prevents_folding_shift_but_not_gain(padding):
    shifted = optimise_with_conv([make_affine_ops("x", "a")["add"][1], conv("a", "y", **padding)])
    assert "the padding would be shifted" in shifted.join_decline_reasons("affine_conv_fuse_pass")
    assert optimise_with_conv([make_affine_ops("x", "a")["mul"][1], conv("a", "y", **padding)]).op_types == ["conv2d"]


def test_shared_filter_is_unchanged_for_other_reader():
    result = optimise_with_conv([conv(), make_affine_ops("c", "y")["norm"][1], conv(output="z")], outputs="yz")
    assert result.op_types == ["conv2d", "conv2d"]


@pytest.mark.parametrize(
    ("kernel", "operand", "is_folded"),
    [((2, 3), (1, 8, 1, 1), True), ((5, 6), (1, 8, 4, 4), False), ((2, 3), (4,), False), ((2, 3), (2, 8, 1, 1), False)],
    ids=["per channel", "conv output is broadcast", "per column", "per batch item"],
)
def test_add_is_folded_as_bias_only_if_per_channel(kernel, operand, is_folded):
    ops = [conv(), op("elementwise_add", {"X": "c", "Y": "b"}, "y", axis=-1)]
    result = OptimisedModel(ops, {"w": noise((8, 4, *kernel)), "b": noise(operand)})
    assert ("elementwise_add" not in result.op_types) == is_folded


def test_sum_of_convs_with_different_output_sizes_broadcasts():
    ops = [conv(), conv(output="d", weight="full_size"), op("elementwise_add", {"X": "d", "Y": "c"}, "y", axis=-1)]
    result = OptimisedModel(ops, {"w": noise((8, 4, 2, 3)), "full_size": noise((8, 4, 5, 6), 1)})
    assert result.outputs["y"].shape == (2, 8, 4, 4)


def test_input_broadcast_over_channels_is_declined():
    ops = [op("elementwise_mul", {"X": "x", "Y": "column"}, "a", axis=-1), conv("a", "y")]
    assert "may be broadcast" in OptimisedModel(ops, WEIGHTS, feeds={"x": IMAGE[:, :1]}).join_decline_reasons(
        "affine_conv_fuse_pass"
    )


def test_fused_output_activation_prevents_folding():
    result = optimise_with_conv([conv(fuse_activation="relu"), make_affine_ops("c", "y")["norm"][1]])
    assert "the conv has fuse_activation" in result.join_decline_reasons("conv_bn_fuse_pass")


def test_fused_input_activation_prevents_folding():
    attrs = CONVS["depthwise"][0] | {"fuse_relu_before_depthwise_conv": True}
    assert (
        len(optimise_with_conv([make_affine_ops("x", "a")["scale"][1], conv("a", "y", **attrs)], "depthwise").ops) == 2
    )


def test_division_by_zero_is_not_folded():
    ops = [conv(), op("elementwise_div", {"X": "c", "Y": "d"}, "y", axis=1)]
    result = OptimisedModel(ops, {"d": np.arange(4, dtype="float32")}, engine="onnxruntime")
    assert "not finite" in result.join_decline_reasons("conv_affine_fuse_pass")


def test_non_constant_filter_is_declined():
    ops = [conv(weight="f"), make_affine_ops("c", "y")["norm"][1]]
    result = OptimisedModel(ops, WEIGHTS, feeds={"x": IMAGE, "f": noise((4, 4, 1, 1))}, engine="onnxruntime")
    assert "not constant" in result.join_decline_reasons("conv_bn_fuse_pass")


def test_newer_batch_norm_version_is_declined():
    result = optimise_with_conv([conv(), make_affine_ops("c", "y")["norm"][1]], versions={"batch_norm": 2})
    assert result.op_types == ["conv2d", "batch_norm"]


@pytest.mark.parametrize(
    "extra_attrs", [{"activation": "relu"}, {"fuse_with_relu": True}, {"trainable_statistics": True}]
)
def test_batch_norm_with_extra_attribute_is_declined(extra_attrs):
    result = optimise_with_conv([conv(), op("batch_norm", {"X": "c", **BATCH_NORM_INPUTS}, "y", "Y", **extra_attrs)])
    assert result.join_decline_reasons("conv_bn_fuse_pass") == f"the batch_norm has {next(iter(extra_attrs))}"


def test_affine_channel_defaults_to_channels_last():
    ops = [conv(), op("affine_channel", {"X": "c", "Scale": "gain", "Bias": "shift"}, "y")]
    assert "different channel axes" in optimise_with_conv(ops).join_decline_reasons("conv_affine_fuse_pass")
