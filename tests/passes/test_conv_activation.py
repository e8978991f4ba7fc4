"""The five passes that fuse an activation into a oneDNN convolution."""

import pytest

import oarlock
from tests.oracle import PADDLE2
from tests.passes.harness import OptimisedModel, conv, op
from tests.support.answers import assert_same_answers
from tests.support.models import noise

# The activation, its attributes, the fused alpha and beta, and the newest version that the pass supports.
CASES = [
    ("relu", {}, 0.0, 0.0, 0),
    ("leaky_relu", {"alpha": 0.25}, 0.25, 0.0, 1),
    ("relu6", {"threshold": 6.0}, 6.0, 0.0, 0),
    ("relu6", {"threshold": 2.5}, 2.5, 0.0, 0),
    ("swish", {}, 1.0, 0.0, 0),
    ("swish", {"beta": 0.5}, 0.5, 0.5, 0),
    ("hard_swish", {"threshold": 6.0, "scale": 6.0, "offset": 3.0}, 0.0, 0.0, 0),
]
VERSIONS = {name: version for name, *_, version in CASES}


def get_pass_name(activation):
    return f"conv_{activation}_mkldnn_fuse_pass"


def optimise_conv_activation(activation="relu", attrs=(), **options):
    return OptimisedModel([conv(), op(activation, "c", "y", **dict(attrs))], **options)


@pytest.mark.parametrize(("activation", "attrs", "alpha", "beta", "version"), CASES)
def test_activation_becomes_conv_attributes(activation, attrs, alpha, beta, version):
    result = optimise_conv_activation(activation, attrs, versions={activation: version, "conv2d": 1})
    (fused_conv,) = result.ops
    assert [fused_conv.attrs[f"fuse_{name}"] for name in ("activation", "alpha", "beta")] == [activation, alpha, beta]
    assert result.reports[get_pass_name(activation)].rewrites == 1


def test_fused_convs_match_paddle(tmp_path):
    geometry = {"strides": [1, 1], "paddings": [1, 1], "dilations": [1, 1], "groups": 1}
    cases = [(name, attrs) for name, attrs, *_ in CASES if attrs.get("threshold", 6) == 6 and "beta" not in attrs]
    ops = []
    for name, attrs in cases:
        ops += [conv(output=f"c{name}", **geometry), op(name, f"c{name}", name, **attrs)]
    result = OptimisedModel(ops, outputs=[name for name, _ in cases])
    assert result.op_types == ["conv2d"] * 5
    oarlock.write_program(result.program, tmp_path / "model")
    assert_same_answers(result.outputs, PADDLE2.infer(tmp_path / "model", result.feeds))


@pytest.mark.parametrize(("activation", "version"), VERSIONS.items())
def test_newer_version_of_either_op_is_declined(activation, version):
    for versions, newer_op in [({activation: version + 1}, activation), ({"conv2d": 2}, "conv2d")]:
        result = optimise_conv_activation(activation, versions=versions)
        assert result.op_types == ["conv2d", activation]
        assert result.join_decline_reasons(get_pass_name(activation)).startswith(
            f"{newer_op} is at version {versions[newer_op]}"
        )


@pytest.mark.parametrize("attrs", [{"threshold": 5.0}, {"scale": 4.0}, {"offset": 2.0}])
def test_hard_swish_with_non_default_attribute_is_declined(attrs):
    result = optimise_conv_activation("hard_swish", attrs)
    assert result.op_types == ["conv2d", "hard_swish"]
    assert f"{next(iter(attrs))} must be" in result.join_decline_reasons(get_pass_name("hard_swish"))


def test_fetched_or_shared_intermediate_prevents_fusion():
    fetched = optimise_conv_activation(outputs=["y", "c"])
    shared = OptimisedModel([conv(), op("relu", "c", "y"), op("tanh", "c", "z")], outputs="yz")
    for result in (fetched, shared):
        assert "relu" in result.op_types
        assert result.join_decline_reasons(get_pass_name("relu")) == "c is fetched or read by another op"


def test_conv_not_on_onednn_is_declined():
    assert (
        optimise_conv_activation(engine="onnxruntime").join_decline_reasons(get_pass_name("relu"))
        == "the conv is not on oneDNN"
    )


def test_second_activation_is_not_fused():
    result = OptimisedModel([conv(), op("leaky_relu", "c", "d", alpha=0.5), op("swish", "d", "y")])
    assert result.op_types == ["conv2d", "swish"]
    assert "already has fuse_activation" in result.join_decline_reasons(get_pass_name("swish"))


def test_in_place_activation_is_fused_into_depthwise_conv():
    ops = [conv(output="y", op_type="depthwise_conv2d", groups=4), op("relu", "y", "y")]
    assert OptimisedModel(ops, {"w": noise((4, 1, 3, 3))}).op_types == ["depthwise_conv2d"]


def test_group_name_selects_all_five_passes():
    group = "conv_activation_mkldnn_fuse_pass"
    assert set(optimise_conv_activation(passes=[group]).reports) == {
        "mkldnn_placement_pass",
        *map(get_pass_name, VERSIONS),
    }
    assert optimise_conv_activation(disabled_passes=[group]).op_types == ["conv2d", "relu"]
