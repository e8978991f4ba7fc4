"""Which ops are marked for oneDNN, and which engine then runs them."""

import numpy as np
import pytest

import oarlock
from tests.passes.harness import OptimisedModel, conv, op
from tests.runtime.programs import loop
from tests.support.models import noise

RANK_BY_INTERPOLATION = {"nearest": 4, "linear": 3, "bilinear": 4, "trilinear": 5, "bicubic": 4}


def list_marked_types(result):
    return [program_op.type for program_op in result.ops if program_op.attrs.get("use_mkldnn")]


def list_region_engines(result):
    return [region.engine.name for region in result.model.context.regions]


def optimise_fc(shape, **options):
    ops = [op("fc", {"Input": "x", "W": "m"}, "y", in_num_col_dims=1)]
    return OptimisedModel(ops, {"m": noise((np.prod(shape[1:]), 3))}, feeds={"x": noise(shape)}, **options)


def optimise_interpolation(method, version="", **options):
    rank = RANK_BY_INTERPOLATION[method]
    sizes = dict(zip(["out_w", "out_h", "out_d"], [6] * (rank - 2), strict=False))
    ops = [op(f"{method}_interp{version}", "x", "y", interp_method=method, align_corners=False, **sizes)]
    return OptimisedModel(ops, feeds={"x": noise((1, 2, 3, 3, 3)[:rank])}, **options)


@pytest.mark.parametrize("shape", [(2, 4), (2, 3, 4), (2, 4, 1, 1)])
def test_fc_with_supported_input_shape_is_marked(shape):
    result = optimise_fc(shape)
    assert (list_marked_types(result), list_region_engines(result), result.reports["fc_mkldnn_pass"].rewrites) == (
        ["fc"],
        ["onednn"],
        1,
    )


@pytest.mark.parametrize("shape", [(2, 4, 2, 1), (2, 4, 1, 2), (2, 4, 1, 1, 1)])
def test_fc_with_unsupported_input_shape_is_declined(shape):
    result = optimise_fc(shape)
    assert (list_marked_types(result), list_region_engines(result)) == ([], ["onnxruntime"])
    assert "must have rank 2 or 3" in result.join_decline_reasons("fc_mkldnn_pass")


@pytest.mark.parametrize("version", ["", "_v2"])
@pytest.mark.parametrize("method", RANK_BY_INTERPOLATION)
def test_interpolation_is_marked_by_interpolate_pass(method, version):
    result = optimise_interpolation(method, version)
    assert list_marked_types(result) == [f"{method}_interp{version}"]
    assert result.reports["interpolate_mkldnn_pass"].rewrites == 1


@pytest.mark.parametrize(
    "options", [{"engine": "onnxruntime"}, {"disabled_passes": ["fc_mkldnn_pass", "interpolate_mkldnn_pass"]}]
)
def test_fc_and_interpolation_are_unmarked_without_onednn_or_their_passes(options):
    assert (
        list_marked_types(optimise_fc((2, 4), **options))
        == list_marked_types(optimise_interpolation("nearest", **options))
        == []
    )


def test_stored_use_mkldnn_attributes_are_ignored():
    assert list_marked_types(OptimisedModel([conv(output="y", use_mkldnn=True)], engine="onnxruntime")) == []
    assert list_marked_types(OptimisedModel([conv(output="y", use_mkldnn=False)])) == ["conv2d"]


def test_ops_in_loop_body_are_marked():
    model = oarlock.Model(oarlock.with_feed_fetch(loop(), ["x"], ["y"]), engine="onednn", warm_up=False)
    program = model.context.program
    bodies = [
        program.blocks[program_op.attrs["sub_block"].index]
        for program_op in program.walk()
        if program_op.type == "while"
    ]
    assert [program_op.type for program_op in bodies[0].ops if program_op.attrs.get("use_mkldnn")] == [
        "elementwise_add"
    ]


def test_unmarked_op_between_marked_ops_joins_their_region():
    ops = [conv(), op("nearest_interp_v2", "c", "d", out_h=5, out_w=5, interp_method="nearest"), conv("d", "y")]
    result = OptimisedModel(ops, disabled_passes=["interpolate_mkldnn_pass"])
    assert (list_marked_types(result), list_region_engines(result)) == (["conv2d"] * 2, ["onednn"])


def test_exactness_overrides_engine_preference():
    result = OptimisedModel([op("scale", "x", "y", scale=1.0, bias=1.0)], feeds={"x": np.array([[2**32 + 7]])})
    assert (result.outputs["y"].item(), list_region_engines(result)) == (2**32 + 8, ["onnxruntime"])
