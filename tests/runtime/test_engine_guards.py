"""Graphs that OpenVINO computes incorrectly without the guards, mostly when two sizes coincide."""

import numpy as np
import pytest

import oarlock
from tests.support.answers import assert_same_answers
from tests.support.models import noise
from tests.support.tiny_models import build

CONV_ATTRS = {"strides": [1, 1], "paddings": [0, 1], "dilations": [1, 1]}
pytestmark = pytest.mark.parametrize("size", [3, 80])  # constants embedded in the ONNX model, and external weights


def run_on_onednn(ops, weights, x, outputs=("y",)):
    output_specs = dict.fromkeys(outputs, ("float32", None))
    program = build({"x": ("float32", [-1, *x.shape[1:]])}, ops, output_specs, weights)
    return oarlock.Model(program, engine="onednn", passes=False, threads=1, warm_up=False).run({"x": x})


@pytest.mark.parametrize(("op_type", "sign"), [("elementwise_add", 1), ("elementwise_sub", -1)])
def test_per_row_addend_is_not_fused_as_column_bias(size, op_type, sign):
    x, w, b = noise((2, size, 2, size)), noise((size, size), 1), noise((size,), 2)
    ops = [
        ("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "product"}, {}),
        (op_type, {"X": "product", "Y": "b"}, {"Out": "y"}, {"axis": 1}),
    ]
    assert_same_answers(run_on_onednn(ops, {"w": w, "b": b}, x), [x @ w + sign * b[:, None, None]])


@pytest.mark.parametrize("second_weight", ["w", "w_copy"])
def test_square_weight_is_read_both_plain_and_transposed(size, second_weight):
    x, w = noise((2, size)), noise((size, size), 1)
    ops = [
        ("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "y"}, {}),
        ("matmul_v2", {"X": "x", "Y": second_weight}, {"Out": "z"}, {"trans_y": True}),
    ]
    assert_same_answers(run_on_onednn(ops, {"w": w, "w_copy": w.copy()}, x, "yz"), [x @ w, x @ w.T])


def test_per_column_factor_is_not_folded_into_kernel_of_same_width(size):
    x, w, factor = noise((1, 2, 2, size)), noise((4, 2, 1, size), 1), noise((size,), 2)
    ops = [
        ("elementwise_mul", {"X": "x", "Y": "factor"}, {"Out": "scaled"}, {"axis": -1}),
        ("conv2d", {"Input": "scaled", "Filter": "w"}, {"Output": "y"}, CONV_ATTRS),
    ]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x * factor, [(0, 0)] * 3 + [(1, 1)]), size, 3)
    expected = np.einsum("nchwk,ock->nohw", windows, w[:, :, 0])
    assert_same_answers(run_on_onednn(ops, {"w": w, "factor": factor}, x), [expected])


@pytest.mark.parametrize(("op_type", "reference"), [("exp", np.exp), ("isnan_v2", np.isnan), ("isinf_v2", np.isinf)])
def test_nan_and_inf_checks_preserve_their_operand(size, op_type, reference):
    x, w = noise((2, size)), noise((2, size), 1)
    ops = [
        ("elementwise_mul", {"X": "x", "Y": "w"}, {"Out": "product"}, {}),
        (op_type, {"X": "product"}, {"Out": "checked"}, {}),
        ("cast", {"X": "checked"}, {"Out": "addend"}, {"out_dtype": 5}),
        ("elementwise_add", {"X": "addend", "Y": "product"}, {"Out": "y"}, {}),
    ]
    program = build({"x": ("float32", x.shape)}, ops, {"y": ("float32", None)}, {"w": w})
    model = oarlock.Model(program, engine="onednn", threads=1, warm_up=False)
    assert_same_answers(model.run({"x": x}), [reference(x * w) + x * w])
