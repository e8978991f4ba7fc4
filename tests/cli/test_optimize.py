"""`oarlock optimize`."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import oarlock
from tests.cli.models import DIGITS, save_loop_model
from tests.runtime.programs import counter
from tests.runtime.random_programs import evaluate, random_feeds, random_program
from tests.runtime.test_random_programs import assert_agrees
from tests.support.answers import assert_same_answer, assert_same_answers
from tests.support.data import reference, shared
from tests.support.models import COMPLETE, assert_same_result, noise
from tests.support.tiny_models import lookup, save, sequence_sum

IMAGES = {"image": noise((3, 1, 8, 8))}
VERSION_0_1_0 = Path(__file__).with_name("version_0_1_0")  # do not regenerate: users have files in this format
FAST_MODELS = {"ocr_cls", "fluid_rumor_lstm", "pir_ifelse"}


def snapshot_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def test_optimised_program_is_smaller_with_same_outputs_on_both_engines(oarlock_command):
    assert "14 ops became 7" in oarlock_command("optimize", DIGITS, "out").output
    assert "batch_norm" not in [op.type for op in oarlock.read_program("out").walk()]
    expected = oarlock.load(DIGITS, passes=False).run(IMAGES)
    for engine in ("onednn", "onnxruntime"):
        assert_same_answers(oarlock.load("out", engine).run(IMAGES), expected)


@pytest.mark.parametrize("engine", ["onednn", "onnxruntime"])
def test_output_of_version_0_1_0_loads(engine):
    """It has a convolution with a fused bias and activation, and an fc."""
    feeds = {"x": noise((3, 2, 5, 5))}
    expected = oarlock.load(VERSION_0_1_0 / "original", passes=False).run(feeds)
    assert_same_answers(oarlock.load(VERSION_0_1_0 / "optimised", engine).run(feeds), expected)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 8)) for n in range(100)])
def test_random_programs_keep_outputs_after_optimising_twice(oarlock_command, seed):
    program, _ = random_program(3000 + seed)
    for source, target in [(save(program, Path("model")), "once"), ("once", "twice")]:
        assert oarlock_command("optimize", source, target).error == ""
    model = oarlock.load("twice", "onnxruntime", warm_up=False)
    for feeds in map(random_feeds, range(4)):
        assert_agrees(model.run(feeds), evaluate(program, feeds), program.fetch_names)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in FAST_MODELS)) for n in COMPLETE])
def test_optimised_public_models_match_paddle(oarlock_command, name):
    feeds, expected = reference(name)
    assert oarlock_command("optimize", shared("models", name), "out").error == ""
    assert_same_result(name, feeds, oarlock.load("out", warm_up=False).run(feeds), expected)


def test_onnx_export_is_valid_and_matches_in_reference_evaluator(oarlock_command):
    oarlock_command("optimize", DIGITS, "out", "--onnx")
    onnx.checker.check_model("out/model.onnx", full_check=True)
    (result,) = ReferenceEvaluator("out/model.onnx").run(["probabilities"], IMAGES)
    assert_same_answer(result, oarlock.load("out").run(IMAGES)["probabilities"])


def test_onnx_export_outputs_index_ranges(oarlock_command):
    oarlock_command("optimize", save(lookup(), Path("model")), "out", "--onnx")
    rows, ranges = ReferenceEvaluator("out/model.onnx").run(["rows", "index_ranges"], {"ids": np.array([3, 100])})
    assert (rows[0].tolist(), ranges.tolist()) == ([4, 4], [3, 100, 0, 100])


@pytest.mark.parametrize(
    ("save_model", "message"),
    [
        (save_loop_model, "one region"),
        (lambda directory: save(sequence_sum(), directory), "LoD"),
        (lambda directory: save(counter(), directory), "writes its weight 'count'"),
    ],
)
def test_unrepresentable_onnx_export_is_rejected_and_writes_nothing(oarlock_command, save_model, message):
    model = save_model(Path("model"))
    files_before = snapshot_directory(".")
    assert message in oarlock_command("optimize", model, "out", "--onnx").error
    assert snapshot_directory(".") == files_before


@pytest.mark.parametrize("out", ["digits", "link", ".", "digits/inference.json"])
def test_existing_output_is_never_overwritten(oarlock_command, out):
    shutil.copytree(DIGITS, "digits")
    Path("link").symlink_to("digits")
    files_before = snapshot_directory(".")
    assert "already exists" in oarlock_command("optimize", "digits", out).error
    assert snapshot_directory(".") == files_before


def test_full_disk_leaves_no_partial_directory(oarlock_command, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("oarlock.formats.writer.write_record", raise_disk_full)
    assert "No space left" in oarlock_command("optimize", DIGITS, "out", "--onnx").error
    assert snapshot_directory(".") == {}
