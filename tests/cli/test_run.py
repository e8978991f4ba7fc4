"""`oarlock run` on .npy and .npz files."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.cli.models import DIGITS, save_unary_model
from tests.runtime.programs import X
from tests.support.answers import assert_same_answer
from tests.support.models import noise
from tests.support.tiny_models import affine, echo, save, sequence_sum, sum_and_difference


def test_command_runs_npy_input_in_subprocess(tmp_path):
    np.save(tmp_path / "x.npy", X)
    arguments = ["run", save(affine(), tmp_path / "模型 v2"), "--input", "x.npy", "--output", "y.npy"]
    subprocess.run([sys.executable, "-m", "oarlock.cli", *arguments], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "y.npy"), 2 * X + 2)


@pytest.mark.parametrize("inputs", [["both.npz"], ["a=a.npy", "b=B=1.NPY"], ["b=unnamed.npz", "a=a.npy"]])
def test_multiple_inputs_and_outputs_use_npz(oarlock_command, inputs):
    model = save(sum_and_difference(), Path("model"))
    np.savez_compressed("both.npz", b=X + 1, a=X)
    np.savez("unnamed.npz", X + 1)
    np.save("a.npy", np.asfortranarray(X.astype(">f8")))
    with open("B=1.NPY", "wb") as stream:
        np.save(stream, X + 1)
    assert (
        oarlock_command("run", model, *(f"--input={argument}" for argument in inputs), "-o", "OUT.NPZ").exit_status == 0
    )
    with np.load("OUT.NPZ") as results:
        assert list(results) == ["sum", "difference"]
        assert_array_equal(results["sum"], 2 * X + 1, strict=True)


def test_lod_round_trips_through_npz(oarlock_command):
    np.savez("x.npz", **{"x": X.reshape(4, 2), "lod/x/0": [0, 1, 4]})
    oarlock_command("run", save(echo(lod_level=1), Path("echo")), "-i", "x.npz", "-o", "y.npz")
    assert np.load("y.npz")["lod/y/0"].tolist() == [0, 1, 4]
    oarlock_command("run", save(sequence_sum(), Path("sum")), "-i", "x=y.npz", "-o", "sums.npy")
    assert np.load("sums.npy").tolist() == [[0, 1], [12, 15]]


def test_fetch_convert_and_layout_options_apply(oarlock_command):
    pixels = (abs(noise((2, 1, 8, 8))) * 3).astype("uint8")
    np.save("nchw.npy", pixels.astype("float32"))
    np.save("nhwc.npy", pixels.transpose(0, 2, 3, 1))
    fetch_arguments = ["--fetch", "relu.26"]
    oarlock_command("run", DIGITS, "-i", "nchw.npy", *fetch_arguments, "-o", "a.npy")
    oarlock_command(
        "run", DIGITS, "-i", "nhwc.npy", *fetch_arguments, "--convert", "--layout", "image=nhwc", "-o", "b.npy"
    )
    assert np.load("a.npy").ndim == 4
    assert_same_answer(np.load("b.npy"), np.load("a.npy"))


def test_results_are_printed_without_output_file(oarlock_command):
    np.save("x.npy", X)
    assert "2 4 6 8 10 12 ..." in oarlock_command("run", save(affine(), Path("model")), "-i", "x.npy").output


def test_output_may_have_any_name(oarlock_command):
    np.save("x.npy", X)
    oarlock_command("run", save_unary_model(Path("model"), ["relu"], "file"), "-i", "x.npy", "-o", "y.npz")
    assert_array_equal(np.load("y.npz")["file"], X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "missing feed 'a'"),
        ("-i x.npy", "inputs are ['a', 'b']; pass NAME=x.npy"),
        ("-i a=x.npy -i both.npz", "'a' is given twice"),
        ("-i a=both.npz", "cannot be the single input 'a'"),
        ("-i a=absent.npy", "absent.npy: No such file"),
        ("-i a=text.npy", "neither a .npy nor a .npz"),
        ("-i a=empty.npy", "neither a .npy nor a .npz"),
        ("-i a=truncated.npy", "truncated.npy: "),
        ("-i truncated.npz", "truncated.npz: "),
        ("-i notes.npz", "notes.npz: 'readme.txt' is not an array"),
        ("-i a=objects.npy", "Object arrays cannot be loaded"),
        ("-i orphan_lod.npz", "'lod/a/1' has no matching array"),
        ("-i both.npz --layout NHWC", "NAME=VALUE"),
        ("-i both.npz -o y.npy", "use a .npz file"),
        ("-i both.npz -o y.txt", "must end in .npy or .npz"),
        ("-i both.npz -o absent/y.npz", "its parent does not exist"),
        ("-i both.npz -o ./both.npz", "one of the input files"),
    ],
)
def test_invalid_arguments_are_rejected_and_nothing_is_written(oarlock_command, tmp_path, arguments, message):
    model = save(sum_and_difference(), Path("model"))
    np.save("x.npy", X)
    np.save("objects.npy", np.array([None]))
    np.savez("both.npz", a=X, b=X)
    np.savez("orphan_lod.npz", **{"a": X, "b": X, "lod/a/1": [0, 2]})
    with zipfile.ZipFile("notes.npz", "w") as archive:
        archive.writestr("readme.txt", "hello")
    Path("text.npy").write_text("1,2,3\n")
    Path("empty.npy").touch()
    Path("truncated.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("truncated.npz").write_bytes(Path("both.npz").read_bytes()[:-40])
    files_before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    assert message in oarlock_command("run", model, *arguments.split()).error
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == files_before


@pytest.mark.parametrize("command", ["run", "inspect", "profile", "tune"])
def test_directory_of_versions_is_rejected_with_hint(oarlock_command, command):
    for version in ("9", "10"):
        save(affine(), Path("ranker", version))
    assert "pass one, such as ranker/10" in oarlock_command(command, "ranker").error
