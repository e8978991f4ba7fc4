"""Selected layers, and only those, run in the lower precision."""

from dataclasses import replace

import numpy as np
import pytest

import oarlock
from oarlock.pipelines.base import PipelineContext
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.ocr.text_recognition import create_line_preprocessor
from oarlock.pipelines.vision.network import ImageNetwork
from oarlock.program.precision import LowerPrecision
from tests.support import tiny_models
from tests.support.data import shared
from tests.support.models import noise, pictures
from tests.tuning.models import (
    CHANNEL_COUNT,
    build_conv_chain,
    compile_with_precision,
    get_kernel_precisions,
    list_layer_names,
    needs_bfloat16,
    needs_int8,
)


@needs_bfloat16
@pytest.mark.parametrize("seed", range(4))
def test_openvino_runs_only_selected_layers_in_bfloat16(seed):
    names, rng = [*(f"h{index}" for index in range(6)), "logits"], np.random.default_rng(seed)
    selected_layers = rng.choice(names, 3, replace=False).tolist()
    with compile_with_precision(build_conv_chain(), "bfloat16", selected_layers) as model:
        assert model.precision == "bfloat16"
        assert get_kernel_precisions(model) == ["bf16" if name in selected_layers else "f32" for name in names]


@needs_bfloat16
@pytest.mark.parametrize("name", ["ocrv4_rec", "ocrv4_det"])
def test_fusion_keeps_unselected_layers_of_public_model_in_float32(name):
    with oarlock.load(shared("models", name), warm_up=False) as float32_model:
        first_layer = list_layer_names(float32_model)[0]
        with compile_with_precision(float32_model.program, "bfloat16", [first_layer]) as model:
            assert get_kernel_precisions(model).count("bf16") == 1


@needs_bfloat16
def test_ops_added_by_pipeline_stay_in_float32():
    """They compute class indexes in floats, and bfloat16 cannot represent every integer up to 6,625."""
    directory = shared("models", "ocrv4_rec")
    x = pictures("text_line_doc.jpg", (1, 3, 48, 320))
    with oarlock.load(directory, warm_up=False) as float32_model:
        [(scores, expected)] = float32_model.run({"x": x}).items()
        program = replace(
            float32_model.program,
            lower_precision=LowerPrecision("bfloat16", frozenset(list_layer_names(float32_model))),
        )
    network = ImageNetwork(
        ModelSource(directory, program, None, {"warm_up": False}), create_line_preprocessor(), argmax_of=scores
    )
    with network.model:
        class_ids = network.run((x[0].transpose(1, 2, 0) + 1) * 127.5, PipelineContext())[0]
        assert network.model.precision == "bfloat16"
        assert set(get_kernel_precisions(network.model)) == {"bf16"}
    is_confident = expected.max(-1) > 0.9
    assert (expected.argmax(-1)[is_confident] > 256).sum() > 3
    np.testing.assert_array_equal(class_ids[..., 0][is_confident], expected.argmax(-1)[is_confident])


@needs_bfloat16
def test_disk_cache_key_includes_selected_layers(tmp_path):
    for selected_layers, expected in [(["h0"], ["bf16", "f32"]), (["h1"], ["f32", "bf16"]), ([], ["f32", "f32"])]:
        with compile_with_precision(build_conv_chain(2), "bfloat16", selected_layers, cache_dir=str(tmp_path)) as model:
            assert get_kernel_precisions(model)[:2] == expected


@needs_int8
@pytest.mark.parametrize(("low", "high"), [(0.0, 5.1), (-1.0, 4.1), (-5.08, 5.08)])
@pytest.mark.parametrize("kind", ["plain", "padded", "depthwise", "fc"])
def test_int8_is_exact_on_values_representable_in_8_bits(kind, low, high):
    rng, pad = np.random.default_rng(0), int(kind in ("padded", "depthwise"))
    shape = {"fc": (CHANNEL_COUNT, CHANNEL_COUNT), "depthwise": (CHANNEL_COUNT, 1, 3, 3)}.get(
        kind, (CHANNEL_COUNT, CHANNEL_COUNT, 3, 3)
    )
    weight = rng.integers(-127, 128, (CHANNEL_COUNT, np.prod(shape[1:]))).astype("float32")
    weight[:, 0] = 127
    weight = (weight * rng.uniform(0.001, 0.01, (CHANNEL_COUNT, 1))).astype("float32").reshape(shape)
    if kind == "fc":
        op = ("fc", {"Input": "x", "W": "w", "Bias": "b"}, {"Out": "y"}, {})
        weight = weight.T.copy()
        size = (5, CHANNEL_COUNT)
    else:
        attrs = {"strides": [1, 1], "paddings": [pad, pad], "groups": CHANNEL_COUNT // shape[1]}
        op = ("conv2d", {"Input": "x", "Filter": "w", "Bias": "b"}, {"Output": "y"}, attrs)
        size = (2, CHANNEL_COUNT, 6, 6)
    weights = {"w": weight, "b": noise(CHANNEL_COUNT)}
    program = tiny_models.build({"x": ("float32", size)}, [op], {"y": ("float32", None)}, weights)
    step = max(-low, high) / 127 if pad and low < 0 else (high - low) / 255
    x = (rng.integers(np.ceil(low / step) + 1, high // step, size) * step).astype("float32")
    with (
        oarlock.Model(program, warm_up=False) as float32_model,
        compile_with_precision(program, "int8", ["y"], {"x": (low, high)}) as model,
    ):
        assert model.precision == "int8"
        assert get_kernel_precisions(model) in (["u8"], ["i8"])
        np.testing.assert_allclose(model.run({"x": x})["y"], float32_model.run({"x": x})["y"], atol=2e-4)


def test_layer_without_range_stays_in_float32():
    with compile_with_precision(build_conv_chain(2), "int8", ["h1"]) as model:
        assert model.precision == "float32"


def test_specialising_one_shape_does_not_wait_for_others():
    with oarlock.Model(build_conv_chain(1), warm_up=False) as model:
        model.run({"x": noise((1, CHANNEL_COUNT, 40, 40))})
        model.specialise({"x": noise((1, CHANNEL_COUNT, 48, 48))})
        assert model.stats.snapshot().compile_cache_bytes > 0
