"""Layers that PaddleSlim quantised run on int8 kernels, and still match Paddle's outputs."""

import numpy as np
import pytest

import oarlock
from oarlock.analysis.timing import profile_model
from oarlock.passes.rules import int8
from oarlock.system.cpu import has_vnni
from tests.oracle import Api, f32, weight
from tests.support.answers import assert_same_answers, in_order

pytestmark = pytest.mark.skipif(not has_vnni(), reason="this CPU has no exact int8 kernels")

QUANTISATION_HELPERS = """
def fake_quantise(x, name='fake_quantize_dequantize_moving_average_abs_max', **attrs):
    return op(name, {'X': x, 'InScale': limit}, ['Out'], ['OutScale'], is_test=True, **attrs)
def quantise_linear(x):
    for name in ('quantize_linear', 'dequantize_linear'):
        x = op(name, {'X': x, 'Scale': limit, 'ZeroPoint': limit}, ['Y'], quant_axis=-1, is_test=True)
    return x
def quantise_per_channel(w, axis=0):
    return op('fake_channel_wise_quantize_dequantize_abs_max', {'X': w}, ['Out'], ['OutScale'], quant_axis=axis)
def quantise_per_tensor(w):
    return op('fake_quantize_dequantize_abs_max', {'X': w}, ['Out'], ['OutScale'])
"""
INPUTS = {
    "x": f32(2, 16, 6, 6, fixed=[1, 2, 3]),
    "limit": weight(np.array([1.5], "float32")),
    "w": weight(f32(16, 16, 3, 3, then=lambda w: w * np.linspace(0, 1, 16).reshape(-1, 1, 1, 1))),
    "depthwise": weight(f32(16, 1, 3, 3)),
    "matrix": weight(f32(6, 5)),
    "b": weight(f32(16)),
}
# Each case rounds only once between input and output, so an off-by-one level cannot propagate.
REWRITTEN_CASES = {
    "batch_norm folded in": (
        1,
        "F.hardswish(F.batch_norm(F.conv2d(fake_quantise(x), quantise_per_channel(w), padding=1), b, b * b, b, b))",
    ),
    "unsigned": (1, "F.conv2d(fake_quantise(F.relu(x)), quantise_per_channel(depthwise), groups=16, padding=1)"),
    "shared": (
        2,
        """[(F.conv2d(q, quantise_per_channel(w)), F.conv2d(q, quantise_per_tensor(depthwise), groups=16), q + 1)
            for q in [fake_quantise(x)]]""",
    ),
    "linear form, one scale": (1, "F.conv2d(quantise_linear(x), quantise_per_tensor(w), stride=2, padding=1)"),
    "quantise only": (
        1,
        "F.conv2d(fake_quantise(x, 'fake_quantize_moving_average_abs_max'), quantise_per_channel(w)) / 127",
    ),
    "fc": (1, "F.linear(fake_quantise(x.flatten(1, 2)), quantise_per_channel(matrix, 1), b[:5])"),
    "channels last": (
        1,
        "F.conv2d(fake_quantise(x.transpose([0, 2, 3, 1])), quantise_per_channel(w), data_format='NHWC')",
    ),
    "many readers of a result without a bias": (
        1,
        """[(y * F.adaptive_avg_pool2d(y, 1), F.max_pool2d(y, 2), F.relu(y).mean(1), paddle.concat([y, -y], 1),
             F.interpolate(y, [7, 9]), y.transpose([0, 2, 3, 1]))
            for y in [F.conv2d(fake_quantise(x), quantise_per_channel(w))]]""",
    ),
}
DECLINED_CASES = {
    "the weight is not quantised": "F.conv2d(fake_quantise(x), w)",
    None: "F.conv2d(fake_quantise(x, bit_length=4), quantise_per_channel(w))",
}


def export_model(source):
    return Api(QUANTISATION_HELPERS + source, only="legacy", jit=False, **INPUTS).export("legacy")


def iter_int8_reports(source):
    """Check each export against Paddle's outputs, and yield the int8 pass's report for it."""
    for model_directory, feeds, expected in export_model(source).values():
        model = oarlock.load(model_directory, engine="onednn", warm_up=False)
        assert_same_answers(in_order(model.run(feeds)), expected)
        yield next(report for report in model.pass_reports if report.name == "int8_mkldnn_pass")


@pytest.mark.parametrize(("expected_count", "source"), REWRITTEN_CASES.values(), ids=REWRITTEN_CASES)
def test_quantised_layer_is_rewritten_to_int8(expected_count, source, caplog):
    assert {report.rewrites for report in iter_int8_reports(source)} == {expected_count}
    assert "cannot compile" not in caplog.text


@pytest.mark.parametrize(("reason", "source"), DECLINED_CASES.items())
def test_layer_not_quantised_to_8_bits_stays_float32(reason, source):
    for report in iter_int8_reports(source):
        assert report.rewrites == 0
        assert reason is None or reason in str(report.declined)


def test_layer_stays_float32_without_vnni(monkeypatch):
    monkeypatch.setattr(int8, "has_vnni", lambda: False)
    for report in iter_int8_reports(REWRITTEN_CASES["unsigned"][1]):
        assert report.rewrites == 0
        assert "can overflow" in str(report.declined)


@pytest.mark.parametrize("name", ["batch_norm folded in", "unsigned", "fc"])
def test_engine_selects_integer_kernels(name):
    model_directory, feeds, _ = export_model(REWRITTEN_CASES[name][1])["static"]
    model = oarlock.load(model_directory, engine="onednn", warm_up=False)
    (layers,) = profile_model(model, feeds, runs=1).layers.values()
    (kernel,) = [layer.kernel for layer in layers if layer.kernel.startswith(("Convolution", "Group", "Fully"))]
    assert kernel.lower().endswith(("i8", "u8"))
