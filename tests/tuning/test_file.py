"""The tuned file: where it is applied, and when it is rejected or ignored."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock.config import tuned_file
from oarlock.formats import find_model_files
from oarlock.system import cpu
from oarlock_client.errors import ModelLoadError
from tests.support.server import running_server, wait_until
from tests.tuning.models import CHANNEL_COUNT, list_layer_names, needs_int8

VERSION_1 = Path(__file__).with_name("version_1")  # do not regenerate: users have files in this format
FEEDS = {"x": np.linspace(-2, 2, 4 * CHANNEL_COUNT, dtype="float32").reshape(1, CHANNEL_COUNT, 2, 2)}


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "m")


def edit_tuned_file(model_directory, **changes):
    file = model_directory / tuned_file.FILE_NAME
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def load_precision(model_directory, **options):
    with oarlock.load(model_directory, warm_up=False, **options) as model:
        return model.precision


def test_version_1_parses_and_matches_its_model_on_any_cpu():
    tuned = tuned_file.TunedFile.read_file(VERSION_1 / tuned_file.FILE_NAME)
    assert tuned.precision == "int8"
    assert tuned.model == tuned_file.ModelHashes.from_files(find_model_files(VERSION_1))
    with oarlock.load(VERSION_1, engine="onednn", tuned=False, warm_up=False) as model:
        assert set(tuned.layers) <= set(list_layer_names(model))


@needs_int8
def test_version_1_loads():
    with oarlock.load(VERSION_1) as model, oarlock.load(VERSION_1, tuned=False) as untuned:
        assert (model.precision, untuned.precision) == ("int8", "float32")
        assert 1e-5 < np.abs(model.run(FEEDS)["y"] - untuned.run(FEEDS)["y"]).max() < 0.02
        with pickle.loads(pickle.dumps(model)) as copy:
            assert copy.precision == "int8"


@needs_int8
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_accepts_bom_utf16_and_crlf(model_directory, encoding):
    file = model_directory / tuned_file.FILE_NAME
    file.write_text(file.read_text(), encoding, newline="\r\n")
    assert load_precision(model_directory) == "int8"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2, "unknown_key": 1}, "format_version is 2, but this Oarlock supports at most 1"),
        ({"format_version": None}, "no format_version"),
        ({"precision": "int4"}, "precision"),
        ({"ranges": {"t0": [1, 1]}}, "range of 't0' is empty"),
        ({"ranges": {"t0": [0, float("inf")]}}, "finite"),
    ],
)
def test_invalid_file_is_rejected(model_directory, changes, cause):
    edit_tuned_file(model_directory, **changes)
    with pytest.raises(ModelLoadError, match=f"oarlock.tuned.json: .*{cause}"):
        oarlock.load(model_directory)
    assert load_precision(model_directory, tuned=False) == "float32"


@pytest.mark.parametrize("name", ["model.pdiparams", "model.pdmodel"])
def test_file_for_another_model_is_ignored(model_directory, caplog, name):
    content = (model_directory / name).read_bytes()
    changed = content.replace(b"t1", b"u1") if name == "model.pdmodel" else content[:-4] + bytes(4)
    (model_directory / name).write_bytes(changed)
    assert load_precision(model_directory) == "float32"
    assert "hashes do not match the program or the weights" in caplog.text


@pytest.mark.parametrize(("precision", "cpu_check"), [("bfloat16", "has_bfloat16"), ("int8", "has_vnni")])
def test_cpu_without_required_instructions_runs_float32(model_directory, caplog, monkeypatch, precision, cpu_check):
    edit_tuned_file(model_directory, precision=precision)
    monkeypatch.setattr(cpu, cpu_check, lambda: False)
    assert load_precision(model_directory) == "float32"
    assert f"chooses {precision}, but this CPU" in caplog.text


def test_onnx_runtime_runs_float32(caplog):
    assert load_precision(VERSION_1, engine="onnxruntime") == "float32"
    assert "the onnxruntime engine does not run int8" in caplog.text


@needs_int8
def test_optimize_exports_float32(oarlock_command, tmp_path):
    assert oarlock_command("optimize", VERSION_1, "out").exit_status == 0
    assert load_precision(tmp_path / "out") == "float32"


@needs_int8
def test_server_reloads_when_tuned_file_or_setting_changes(model_directory):
    def wait_for_precision_and_run(expected):
        wait_until(lambda: server.metric("oarlock_model_info", precision=expected) == 1)
        return server.client.run("m", FEEDS)["y"]

    (model_directory / tuned_file.FILE_NAME).unlink()
    with running_server(model_directory, "--poll-seconds", "0.02") as server:
        float32_output = wait_for_precision_and_run("float32")
        shutil.copy(VERSION_1 / tuned_file.FILE_NAME, model_directory)
        assert np.abs(wait_for_precision_and_run("int8") - float32_output).max() > 1e-5
        (model_directory / "oarlock.yaml").write_text("tuned: false")
        np.testing.assert_allclose(wait_for_precision_and_run("float32"), float32_output, atol=1e-6)
