"""Small networks whose sensitivity to rounding is known, and helpers that set and read layer precisions."""

from dataclasses import replace

import numpy as np
import pytest

from oarlock import Model
from oarlock.passes.precision import is_layer, layer_name
from oarlock.program.precision import LowerPrecision
from oarlock.system.cpu import has_bfloat16, has_vnni
from tests.support import tiny_models
from tests.support.data import REPOSITORY

DIGITS = REPOSITORY / "examples" / "models" / "digits"
CHANNEL_COUNT, CLASS_COUNT = 16, 4

needs_bfloat16 = pytest.mark.skipif(not has_bfloat16(), reason="this CPU has no bfloat16 instructions")
needs_int8 = pytest.mark.skipif(not has_vnni(), reason="this CPU's int8 kernels can overflow")


def build_conv_chain(depth=6, sensitive_index=None, seed=0):
    """Convolutions that write h0, h1 and so on, then a classifier.

    The input of the layer at `sensitive_index` has an offset 1,000 times its signal, which 8 bits cannot represent.
    """
    rng, ops, weights, previous_output = np.random.default_rng(seed), [], {}, "x"
    for index in range(depth):
        kernel = np.linalg.qr(rng.normal(size=(CHANNEL_COUNT, CHANNEL_COUNT)))[0].astype("float32")
        weights |= {f"w{index}": kernel[:, :, None, None], f"b{index}": np.zeros(CHANNEL_COUNT, "float32")}
        if index == sensitive_index:
            ops.append(("scale", {"X": previous_output}, {"Out": "offset"}, {"bias": 1000.0}))
            ops.append(("abs", {"X": "offset"}, {"Out": (previous_output := "unfoldable")}, {}))
            weights[f"b{index}"] = -1000 * kernel.sum(1)
        slots = {"Input": previous_output, "Filter": f"w{index}", "Bias": f"b{index}"}
        ops.append(("conv2d", slots, {"Output": f"h{index}"}, {"strides": [1, 1], "paddings": [0, 0]}))
        ops.append(("tanh", {"X": f"h{index}"}, {"Out": (previous_output := f"t{index}")}, {}))
    weights |= {
        "w": rng.normal(size=(CHANNEL_COUNT, CLASS_COUNT)).astype("float32"),
        "b": np.full(CLASS_COUNT, 0.1, "float32"),
    }
    ops += [
        ("reduce_mean", {"X": previous_output}, {"Out": "pooled"}, {"dim": [2, 3]}),
        ("fc", {"Input": "pooled", "W": "w", "Bias": "b"}, {"Out": "logits"}, {}),
        ("softmax", {"X": "logits"}, {"Out": "y"}, {}),
    ]
    return tiny_models.build(
        {"x": ("float32", (-1, CHANNEL_COUNT, -1, -1))}, ops, {"y": ("float32", (-1, CLASS_COUNT))}, weights
    )


def make_unambiguous_inputs(program, input_count, seed=0):
    """Inputs on which float32 is far from a tie, so that ordinary rounding changes no class."""
    x = np.random.default_rng(seed).normal(size=(8 * input_count, CHANNEL_COUNT, 1, 1)).astype("float32")
    with Model(program, warm_up=False) as model:
        sorted_scores = np.sort(model.run({"x": x})["y"])
    return x[np.argsort(sorted_scores[:, -2] - sorted_scores[:, -1])[:input_count]]


def compile_with_precision(program, precision, layers, ranges=None, **options):
    choice = LowerPrecision(precision, frozenset(layers), ranges or {})
    return Model(replace(program, lower_precision=choice), warm_up=False, **options)


def list_layer_names(model):
    return [layer_name(op) for op in model.context.program.walk() if is_layer(model.context.compiled.op_info[op])]


def get_kernel_precisions(model):
    """The precision that OpenVINO reports for each convolution and matrix product, in execution order."""
    [region] = model.context.regions
    nodes = region.fallback_variant.graph._compiled.model.get_runtime_model().get_ordered_ops()
    kernels = [[node.get_rt_info()[key].astype(str) for key in ("layerType", "runtimePrecision")] for node in nodes]
    return [precision for kind, precision in kernels if kind in ("Convolution", "Deconvolution", "FullyConnected")]
