"""Compares each algebraic rewrite of convolutions with the unoptimised program."""

import numpy as np
import pytest

import oarlock
from tests.support.answers import assert_same_answers
from tests.support.tiny_models import build


class NetworkBuilder:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.ops, self.weights, self.feeds = [], {}, {}

    def draw_normal(self, *shape):
        return self.rng.standard_normal(shape).astype("float32")

    def add_feed(self, *shape):
        self.feeds[name := f"x{len(self.feeds)}"] = self.draw_normal(*shape)
        return name

    def add_op(self, op_type, inputs, slot="Out", **attrs):
        self.ops.append((op_type, inputs, {slot: (name := f"t{len(self.ops)}")}, attrs))
        return name

    def add_conv(self, x, shape, stride=1, pad=(0, 0), has_bias=True, op_type="conv2d"):
        self.weights[w := f"w{len(self.ops)}"] = self.draw_normal(*shape)
        attrs = {"strides": [stride] * 2, "paddings": list(pad), "dilations": [1, 1], "groups": 1}
        y = self.add_op(op_type, {"Input": x, "Filter": w}, "Output", **attrs)
        if not has_bias:
            return y
        self.weights[b := f"b{len(self.ops)}"] = self.draw_normal(shape[op_type == "conv2d_transpose"])
        return self.add_op("elementwise_add", {"X": y, "Y": b}, axis=1)

    def add_upsampling(self, x, scale, mode="nearest"):
        attrs = {"scale": [float(scale)] * 2, "align_corners": False, "interp_method": mode}
        return self.add_op(f"{mode}_interp_v2", {"X": x}, **attrs)

    def count_rewrites(self, pass_name, *outputs):
        inputs = {feed: ("float32", (-1, x.shape[1], -1, -1)) for feed, x in self.feeds.items()}
        program = build(inputs, self.ops, dict.fromkeys(outputs, ("float32", (-1,) * 4)), self.weights)
        model = oarlock.Model(program, engine="onednn", warm_up=False)
        reference = oarlock.Model(program, engine="onnxruntime", passes=False, warm_up=False)
        assert_same_answers(model.run(self.feeds), reference.run(self.feeds))
        return next(report.rewrites for report in model.pass_reports if report.name == pass_name)


@pytest.mark.parametrize(
    ("first", "second", "expected_count"),
    [
        ({"shape": (12, 4, 1, 1)}, {"shape": (3, 12, 1, 1)}, 1),
        ({"shape": (12, 4, 3, 2), "stride": 2, "pad": (1, 0)}, {"shape": (3, 12, 1, 1)}, 1),
        ({"shape": (12, 4, 1, 1)}, {"shape": (3, 12, 3, 3), "stride": 2}, 1),
        ({"shape": (12, 4, 1, 1), "has_bias": False}, {"shape": (3, 12, 3, 3), "pad": (1, 1)}, 1),
        ({"shape": (12, 4, 1, 1)}, {"shape": (3, 12, 3, 3), "pad": (1, 1)}, 0),  # the border would lose the bias
        ({"shape": (1, 4, 1, 1)}, {"shape": (9, 1, 1, 1)}, 0),  # a bottleneck is cheaper unmerged
        ({"shape": (12, 4, 3, 3)}, {"shape": (3, 12, 3, 3)}, 0),
    ],
)
def test_consecutive_convs_merge_only_if_exact_and_cheaper(first, second, expected_count):
    network = NetworkBuilder(0)
    y = network.add_conv(network.add_conv(network.add_feed(2, 4, 7, 9), **first), **second)
    assert network.count_rewrites("conv_conv_fuse_pass", y) == expected_count


@pytest.mark.parametrize("seed", range(12))
def test_conv_is_computed_before_upsampling(seed):
    network = NetworkBuilder(seed)
    scales = network.rng.permutation(
        [2 ** network.rng.integers(1, 4), *2 ** network.rng.integers(0, 4, network.rng.integers(0, 4))]
    )
    channel_counts = network.rng.integers(1, 5, len(scales))
    feature_maps = [
        network.add_feed(2, count, 16 // scale, 24 // scale)
        for count, scale in zip(channel_counts, scales, strict=True)
    ]
    parts = [
        x if scale == 1 else network.add_upsampling(x, scale) for x, scale in zip(feature_maps, scales, strict=True)
    ]
    kernel, pad = network.rng.integers(3, 6, 2).tolist(), network.rng.integers(0, 3, 2).tolist()
    y = network.add_conv(
        network.add_op("concat", {"X": parts}, axis=1), (5, int(channel_counts.sum()), *kernel), pad=pad
    )
    assert network.count_rewrites("upsample_conv_fuse_pass", network.add_op("relu", {"X": y})) == 1


@pytest.mark.parametrize(("mode", "scale", "stride"), [("bilinear", 2, 1), ("nearest", 3, 1), ("nearest", 2, 2)])
def test_unsupported_upsampling_is_not_rewritten(mode, scale, stride):
    network = NetworkBuilder(0)
    parts = [
        network.add_feed(1, 2, 6, 6),
        network.add_upsampling(network.add_feed(1, 2, 6 // scale, 6 // scale), scale, mode),
    ]
    y = network.add_conv(network.add_op("concat", {"X": parts}, axis=1), (3, 4, 3, 3), stride, (1, 1))
    assert network.count_rewrites("upsample_conv_fuse_pass", y) == 0


@pytest.mark.parametrize(
    ("sizes", "strides", "channel_count", "expected_count"),
    [((2, 2), (2, 2), 1, 1), ((2, 2), (2, 2), 2, 1), ((2, 1), (2, 1), 3, 1), ((1, 3), (1, 3), 2, 1),
     ((2, 2), (2, 2), 8, 0), ((3, 2), (2, 2), 1, 0)],
)  # fmt: skip
def test_transposed_conv_pair_shares_one_pixel_shuffle(sizes, strides, channel_count, expected_count):
    network = NetworkBuilder(0)
    y = network.add_conv(
        network.add_feed(2, 5, 3, 4), (5, 6, sizes[0], sizes[0]), strides[0], op_type="conv2d_transpose"
    )
    y = network.add_conv(
        network.add_op("relu", {"X": y}), (6, channel_count, sizes[1], sizes[1]), strides[1], op_type="conv2d_transpose"
    )
    assert network.count_rewrites("deconv_pair_fuse_pass", y) == expected_count
