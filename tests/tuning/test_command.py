"""`oarlock tune` end to end. Only the timings are mocked, because they are unreliable on a busy machine."""

import shutil

import numpy as np
import pytest
from PIL import Image

import oarlock
from benchmarks.tuning_samples import write_digits, write_portrait
from oarlock.config.tuned_file import FILE_NAME
from oarlock.pipelines import load_pipeline
from oarlock.tuning import timing
from oarlock.tuning.image_samples import record_image_samples
from tests.support.data import shared
from tests.tuning.models import needs_bfloat16, needs_int8


@pytest.fixture
def seconds_by_precision(monkeypatch):
    seconds_by_precision = {"float32": 3.0, "bfloat16": 2.0, "int8": 1.0}
    monkeypatch.setattr(
        timing, "benchmark_models", lambda models, samples: [seconds_by_precision[model.precision] for model in models]
    )
    return seconds_by_precision


@pytest.fixture
def samples(tmp_path):
    directory = tmp_path / "samples"
    directory.mkdir()
    for seed in range(24):
        write_digits(directory, seed)
    (directory / "0.npy").rename(directory / "0.NPY")
    (directory / "._0.npy").write_text("macOS metadata")
    (directory / "labels.txt").write_text("not a sample")
    return directory


@needs_bfloat16
@needs_int8
def test_fastest_passing_choice_is_saved(oarlock_command, digits, samples, seconds_by_precision):
    result = oarlock_command("tune", digits, "--samples", samples, "--dry-run")
    assert "Would save: int8 in 3 layers is 3.00x as fast" in result.output
    assert "12 samples searched, 12 held out" in result.output
    assert not (digits / FILE_NAME).exists()

    seconds_by_precision["int8"] = 2.5
    assert "Saved" in oarlock_command("tune", digits, "--samples", samples).output
    with oarlock.load(digits) as model:
        assert model.precision == "bfloat16"


@needs_int8
def test_nothing_is_saved_when_nothing_passes(oarlock_command, digits, samples, seconds_by_precision):
    seconds_by_precision["int8"] = 3.0
    result = oarlock_command("tune", digits, "--samples", samples, "--precision", "INT8")
    assert "not faster" in result.output and "Nothing passes" in result.output
    assert not (digits / FILE_NAME).exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (np.zeros((1, 3, 8, 8), "float32"), "must be float32[-1, 1, 8, 8]"),
        (np.full((1, 1, 8, 8), np.nan, "float32"), "NaN"),
    ],
)
def test_error_names_invalid_sample(oarlock_command, digits, samples, content, cause):
    np.save(samples / "invalid.npy", content)
    error = oarlock_command("tune", digits, "--samples", samples).error
    assert "invalid.npy" in error and cause in error


def test_invalid_arguments_are_rejected(oarlock_command, digits, samples):
    assert "no such file or directory" in oarlock_command("tune", digits, "--samples", "absent").error
    assert "contains no .npy" in oarlock_command("tune", digits, "--samples", digits).error
    assert "contains no model" in oarlock_command("tune", samples, "--samples", samples).error
    assert "class, text, mask, boxes" in oarlock_command("tune", digits, "--samples", samples, "--task", "x").error


def test_image_sample_is_preprocessed_by_pipeline(tmp_path):
    directory, image = shared("models", "humanseg_v2_portrait"), tmp_path / "orange.png"
    Image.new("RGB", (40, 30), (255, 51, 0)).save(image)
    with load_pipeline(directory, warm_up=False) as pipeline:
        [sample] = record_image_samples(oarlock.read_program(directory), pipeline, [image])
    assert sample.feeds["x"].shape == (1, 3, 144, 256)
    np.testing.assert_allclose(sample.feeds["x"][0, :, 7, 7], [1, -0.6, -1], atol=1e-6)


@needs_bfloat16
def test_pipeline_uses_precision_tuned_on_images(oarlock_command, tmp_path, seconds_by_precision):
    model, images = tmp_path / "model", tmp_path / "images"
    shutil.copytree(shared("models", "humanseg_v2_portrait"), model, copy_function=shutil.copyfile).chmod(0o755)
    images.mkdir()
    for seed in range(20):
        write_portrait(images, seed)
    result = oarlock_command("tune", model, "--samples", images, "--precision", "bf16", "--threads", 1)
    assert "Task mask" in result.output and "Saved" in result.output
    with load_pipeline(model, warm_up=False) as tuned, load_pipeline(model, warm_up=False, tuned=False) as untuned:
        assert [pipeline.models[0].precision for pipeline in (tuned, untuned)] == ["bfloat16", "float32"]
        shares = [pipeline.predict(images / "0.jpg")["classes"][1]["share"] for pipeline in (tuned, untuned)]
    assert shares[0] == pytest.approx(shares[1], abs=0.005)
