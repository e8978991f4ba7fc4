import re
import struct

import numpy as np
import pytest

from oarlock.formats import find_model_files, read_program
from oarlock.formats import program_file_pb2 as pb
from oarlock.formats.program_desc import encode_program
from oarlock.program import Program
from oarlock_client.errors import ModelLoadError
from tests.formats.samples import SAVERS, WEIGHTS, assert_weights_equal, save_fluid, save_pdmodel, save_records

BIAS, MATRIX = WEIGHTS.values()


@pytest.fixture
def weights_path(tmp_path):
    return save_pdmodel(tmp_path / "model") / "model.pdiparams"


def save_fluid_with_weight(model_directory, name):
    program = Program()
    program.add_weight(name, BIAS)
    model_directory.mkdir()
    (model_directory / "__model__").write_bytes(encode_program(program))
    return model_directory


def test_weights_are_aligned_writeable_copies(weights_path):
    program = read_program(weights_path.parent)
    with weights_path.open("r+b") as stream:
        stream.write(bytes(weights_path.stat().st_size))
    assert_weights_equal(program)
    for value in program.weights.values():
        assert value.ctypes.data % 64 == 0 and value.flags.writeable and value.flags.c_contiguous


@pytest.mark.parametrize("file_format", SAVERS)
def test_truncation_at_any_offset_names_weights_file(tmp_path, file_format):
    model_directory = SAVERS[file_format](tmp_path / "model")
    file = find_model_files(model_directory).weights[0]
    content = file.read_bytes()
    for size in range(len(content)):
        file.write_bytes(content[:size])
        with pytest.raises(ModelLoadError, match=re.escape(file.name) + ".*truncated"):
            read_program(model_directory)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([MATRIX, BIAS], r"'fc_10.b': the program declares float32 \[3\] but the file contains float32 \[2, 3\]"),
        ([BIAS, MATRIX.T], r"'fc_2.w'.* contains float32 \[3, 2\]"),
        ([BIAS.astype("int32"), MATRIX], "contains int32"),
        ([BIAS, MATRIX, BIAS], "bytes follow the last weight"),
    ],
)
def test_weights_of_another_program_are_rejected(weights_path, records, message):
    save_records(weights_path, *records)
    with pytest.raises(ModelLoadError, match=f"model.pdiparams: .*{message}"):
        read_program(weights_path.parent)


def test_int8_weights_may_be_declared_as_floats(weights_path):
    save_records(weights_path, BIAS, MATRIX.astype("int8"))
    program = read_program(weights_path.parent)
    assert program.weights["fc_2.w"].dtype == program.find_var("fc_2.w").dtype == np.int8


@pytest.mark.parametrize("file", ["model.pdmodel", "model.pdiparams"])
def test_git_lfs_pointer_error_suggests_git_lfs_pull(weights_path, file):
    (weights_path.parent / file).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4096\n")
    with pytest.raises(ModelLoadError, match=f"{file}: .*git lfs pull"):
        read_program(weights_path.parent)


@pytest.mark.parametrize("dims", [[2**40], [2**62, 2**62], [-3], [0, 2**62], [1] * 100])
def test_size_larger_than_file_is_rejected_before_allocation(weights_path, dims):
    header = pb.TensorType(dtype=5, dims=dims).SerializeToString()
    weights_path.write_bytes(struct.pack("<IQII", 0, 0, 0, len(header)) + header + bytes(12))
    with pytest.raises(ModelLoadError, match=r"truncated|invalid shape"):
        read_program(weights_path.parent)


def test_missing_weights_are_named_in_error(weights_path, tmp_path):
    weights_path.unlink()
    assert read_program(weights_path.parent, weights=False).weights == {}
    with pytest.raises(ModelLoadError, match=r"expected model.pdiparams"):
        read_program(weights_path.parent)
    (save_fluid(tmp_path / "fluid") / "fc_2.w").unlink()
    with pytest.raises(ModelLoadError, match=r"missing.*fc_2.w"):
        read_program(tmp_path / "fluid")


def test_weight_named_params_is_not_taken_for_combined_file(tmp_path):
    program = Program()
    program.add_weight("params", BIAS)
    program.add_weight("scope/w", MATRIX)
    assert_weights_equal(read_program(save_fluid(tmp_path / "model", program)), program.weights)


@pytest.mark.parametrize("name", ["../outside/w", "{outside}/w", "link/w", "link/../outside/w", "a\0b", "..\\w"])
def test_weight_name_outside_model_directory_is_rejected(tmp_path, name):
    outside = tmp_path / "outside"
    save_records(outside / "w", BIAS)
    model_directory = save_fluid_with_weight(tmp_path / "model", name.format(outside=outside))
    (model_directory / "link").symlink_to(outside)
    with pytest.raises(ModelLoadError, match="outside the model directory"):
        read_program(model_directory)


def test_symlinked_subdirectory_inside_model_directory_is_read(tmp_path):
    model_directory = save_fluid_with_weight(tmp_path / "model", "scope/w")
    save_records(model_directory / "..data" / "scope" / "w", BIAS)
    (model_directory / "scope").symlink_to("..data/scope")
    assert_weights_equal(read_program(model_directory), {"scope/w": BIAS})
