import json
import os
import shutil
import subprocess
import sys

import pytest

from oarlock.formats import find_model_files, read_program
from oarlock_client.errors import ModelLoadError
from tests.formats.samples import (
    SAVERS,
    WEIGHTS,
    assert_weights_equal,
    make_pir_document,
    save_fluid,
    save_pdmodel,
    save_pir,
    save_records,
)


@pytest.fixture(params=SAVERS)
def model_directory(request, tmp_path):
    return SAVERS[request.param](tmp_path / request.param)


def test_directory_and_program_file_resolve_to_same_model(model_directory):
    files = find_model_files(model_directory)
    assert files.format == model_directory.name == read_program(model_directory).format
    assert sorted(files.paths) == sorted(model_directory.iterdir())
    assert find_model_files(str(files.program)) == files
    assert_weights_equal(read_program(files.program))


def test_unrelated_files_are_ignored(model_directory):
    original_files = find_model_files(model_directory)
    shutil.copy(original_files.program, model_directory / f"{original_files.program.name}.bak")
    (model_directory / "._model.pdmodel").write_bytes(b"\0\5\26\7")
    (model_directory / "._model.pdiparams").write_bytes(b"\0\5\26\7")
    (model_directory / "config.json").write_text('{"Global": {"model_name": "pir"}}')
    (model_directory / "model.pdiparams.info").write_bytes(b"\x80\2}q\0.")
    (model_directory / "older.pdmodel").mkdir()
    os.mkfifo(model_directory / "pipe.json")
    assert find_model_files(model_directory) == original_files


def test_path_without_model_is_reported(tmp_path):
    (tmp_path / "labels.json").write_text("{}")
    for path in (tmp_path, tmp_path / "labels.json", tmp_path / "absent"):
        assert find_model_files(path) is None
    with pytest.raises(ModelLoadError, match="contains no Paddle model"):
        read_program(tmp_path)
    with pytest.raises(ModelLoadError, match="absent: no such file"):
        read_program(tmp_path / "absent")


@pytest.mark.parametrize(
    ("program", "weights"),
    [
        ("MODEL.PDMODEL", "Model.PDIPARAMS"),
        ("model.pdmodel", "params.pdiparams"),
        ("__model__", "__params__"),
        ("model", "params"),
        ("net.pb", "net.weights"),
        ("model.json", "model.pdiparams"),
        ("net.v1.2.pdmodel", "net.v1.2.pdiparams"),
    ],
)
def test_protobuf_program_is_found_under_any_name(tmp_path, program, weights):
    model_directory = save_pdmodel(tmp_path / "model")
    (model_directory / "model.pdmodel").rename(model_directory / program)
    (model_directory / "model.pdiparams").rename(model_directory / weights)
    assert_weights_equal(read_program(model_directory))


@pytest.mark.parametrize("name", ["MODEL.JSON", "model.pdmodel", "__model__"])
def test_pir_program_is_found_under_any_name(tmp_path, name):
    (save_pir(tmp_path) / "model.json").rename(tmp_path / name)
    assert read_program(tmp_path).format == "pir"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reformatted_json_is_read(tmp_path, encoding):
    reordered = dict(reversed(make_pir_document().items()))
    (save_pir(tmp_path) / "model.json").write_text(json.dumps(reordered, indent=4), encoding, newline="\r\n")
    assert_weights_equal(read_program(tmp_path))


def test_ambiguous_programs_are_listed_and_load_by_path(tmp_path):
    model_directory = save_pdmodel(tmp_path / "model")
    (model_directory / "other.json").write_text(json.dumps(make_pir_document()))
    with pytest.raises(ModelLoadError, match=r"2 programs \(model.pdmodel, other.json\)"):
        read_program(model_directory)
    with pytest.raises(ModelLoadError, match=r"weights are missing; expected other.pdiparams"):
        read_program(model_directory / "other.json")
    doubled = {name: 2 * value for name, value in WEIGHTS.items()}
    save_records(model_directory / "other.pdiparams", *doubled.values())
    assert_weights_equal(read_program(model_directory / "other.json"), doubled)
    assert_weights_equal(read_program(model_directory / "model.pdmodel"))


def test_one_model_in_two_formats_loads_as_pir(tmp_path):
    model_directory = save_pir(save_pdmodel(tmp_path / "model"))
    assert find_model_files(model_directory).paths == (
        model_directory / "model.json",
        model_directory / "model.pdiparams",
    )
    assert_weights_equal(read_program(model_directory))
    assert read_program(model_directory / "model.pdmodel").format == "pdmodel"


def test_two_formats_with_different_weights_are_rejected(tmp_path):
    model_directory = save_pir(save_pdmodel(tmp_path / "model"))
    (model_directory / "model.json").write_text(json.dumps(make_pir_document()).replace("fc_2.w", "fc_3.w"))
    with pytest.raises(ModelLoadError, match=r"\(model.pdmodel, model.json\) that declare different weights"):
        read_program(model_directory)


def test_ambiguous_weights_files_are_listed(tmp_path):
    model_directory = save_pdmodel(tmp_path / "model")
    shutil.copy(model_directory / "model.pdiparams", model_directory / "a.pdiparams")
    (model_directory / "model.pdiparams").rename(model_directory / "b.pdiparams")
    with pytest.raises(ModelLoadError, match=r"candidate weights files \(a.pdiparams, b.pdiparams\)"):
        read_program(model_directory)


def test_directory_of_symlinks_is_read(model_directory, tmp_path):
    snapshot, blobs = tmp_path / "snapshot", tmp_path / "blobs"
    snapshot.mkdir()
    blobs.mkdir()
    for index, file in enumerate(sorted(model_directory.iterdir())):
        file.rename(blobs / str(index))
        (snapshot / file.name).symlink_to(f"../blobs/{index}")
    assert_weights_equal(read_program(snapshot))


def test_non_ascii_path_is_read_in_c_locale(tmp_path):
    model_directory = save_fluid(tmp_path / "模型 v2")
    code = "import sys; from oarlock.formats import read_program; assert len(read_program(sys.argv[1]).weights) == 2"
    subprocess.run(
        [sys.executable, "-c", code, model_directory], env=os.environ | {"LC_ALL": "C", "LANG": "C"}, check=True
    )
