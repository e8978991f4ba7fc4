"""Public programs that have no weights, run with seeded ones: outputs and intermediate tensors match Paddle."""

import numpy as np
import pytest

from tests.models.settings import each_setting, load
from tests.support.answers import assert_same_answers, describe_mismatch, in_order
from tests.support.models import PROGRAM_ONLY, assert_same_result, run_in_paddle, run_perturbed_in_paddle, seeded

SLOW_MODELS = {
    "fluid_faster_rcnn",
    "fluid_stgan",
    "pir_ocrv5_server_det",
    "pir_ocrv5_server_rec",
    "pir_ocrv6_medium_rec",
}


def compute_expected_tensors(name, model):
    """Paddle's (outputs, intermediate tensors)."""
    tensors = in_order(run_in_paddle(name, model.feeds))
    return tensors[: model.output_count], tensors[model.output_count :]


@each_setting(PROGRAM_ONLY, lambda name, engine, passes: name not in SLOW_MODELS and engine == "onednn" and passes)
def test_outputs_match_paddle(name, engine, passes):
    model = seeded(name)
    expected, _ = compute_expected_tensors(name, model)
    assert_same_result(name, model.feeds, load(model.whole, engine, passes).run(model.feeds), expected)


@each_setting(PROGRAM_ONLY, lambda name, engine, passes: name not in SLOW_MODELS and engine == "onnxruntime" and passes)
def test_intermediate_tensors_match_paddle(name, engine, passes):
    model = seeded(name)
    _, expected = compute_expected_tensors(name, model)
    actual = in_order(load(model.probed, engine, passes).run(model.feeds))[model.output_count :]
    if name.endswith("_quant"):
        perturbed_runs = [tensors[model.output_count :] for tensors in run_perturbed_in_paddle(name, model.feeds)]
        for actual_tensor, expected_tensor, *perturbed_tensors in zip(actual, expected, *perturbed_runs, strict=True):
            baseline_error = max(np.linalg.norm(perturbed - expected_tensor) for perturbed in perturbed_tensors)
            assert np.linalg.norm(actual_tensor - expected_tensor) <= 1.5 * baseline_error
    else:
        assert_same_answers(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAM_ONLY)
def test_input_affects_every_compared_tensor(name):
    """Otherwise a bug in an early layer could go undetected."""
    (outputs, intermediates), (other_outputs, other_intermediates) = (
        compute_expected_tensors(name, seeded(name, seed)) for seed in (0, 1)
    )
    assert all(np.isfinite(tensor).all() and np.size(tensor) for tensor in outputs + intermediates)
    assert all(map(describe_mismatch, intermediates, other_intermediates))
    assert any(map(describe_mismatch, outputs, other_outputs))
