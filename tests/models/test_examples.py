"""The scripts and the model in examples/, run as a user runs them."""

import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import oarlock
from tests.oracle import PADDLE3
from tests.support.answers import assert_same_answers
from tests.support.data import REPOSITORY, shared
from tests.support.server import running_server

EXAMPLES_DIRECTORY = REPOSITORY / "examples"
DIGITS_DIRECTORY = EXAMPLES_DIRECTORY / "models" / "digits"
LINE = "4年工作报告》中指出"


def run_script(name, *arguments):
    command = [sys.executable, EXAMPLES_DIRECTORY / name, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def test_digits_model_matches_labels_and_paddle_on_held_out_samples():
    samples = np.loadtxt(DIGITS_DIRECTORY / "held_out.csv", "float32", delimiter=",")
    feeds = {"image": samples[:, 1:].reshape(-1, 1, 8, 8) / 16}
    outputs = oarlock.load(DIGITS_DIRECTORY).run(feeds)
    assert outputs["probabilities"].argmax(1).tolist() == samples[:, 0].tolist()
    assert_same_answers(outputs, PADDLE3.infer(DIGITS_DIRECTORY, feeds))


def test_demo_prints_predictions_passes_and_gc_metrics():
    result = run_script("demo.py")
    assert result.returncode == 0, result.stderr
    assert "digits predicts 3" in result.stdout
    assert "digits_op_by_op predicts 3" in result.stdout
    assert re.search(r"conv_relu_mkldnn_fuse_pass +3 ", result.stdout)
    freed_counts = re.search(r"gc_freed_vars_total +(\d+) +(\d+)", result.stdout).groups()
    single_region_count, op_by_op_count = map(int, freed_counts)
    assert op_by_op_count > single_region_count
    assert re.search(r"scopes_alive +0 +0", result.stdout)


@pytest.fixture(scope="module")
def read_line():
    with running_server(shared("models", "ocrv4_rec")) as server:
        yield lambda image, dictionary=None: run_script(
            "read_text_line.py",
            image,
            f"--dictionary={dictionary or shared('samples', 'ppocr_keys_v1.txt')}",
            f"--server={server.grpc_address}",
        )


def test_read_text_line_recognises_sample(read_line):
    assert read_line(shared("samples", "text_line_doc.jpg")).stdout == f"{LINE}\n"


def convert_to_transparent_background(image):
    rgba_image = Image.new("RGBA", image.size, "black")
    rgba_image.putalpha(image.convert("L").point(lambda level: 255 - level))
    return rgba_image


def convert_to_16_bit(image):
    return Image.fromarray(np.asarray(image.convert("L"), "uint16") * 257)


@pytest.mark.parametrize("convert_image", [convert_to_transparent_background, convert_to_16_bit])
def test_read_text_line_accepts_other_image_modes_and_windows_dictionary(read_line, convert_image, tmp_path):
    with Image.open(shared("samples", "text_line_doc.jpg")) as image:
        convert_image(image).save(tmp_path / "line.png")
    characters = shared("samples", "ppocr_keys_v1.txt").read_text("utf-8")
    (tmp_path / "keys.txt").write_text(f"{characters}\n\n", "utf-8-sig", newline="\r\n")
    assert read_line(tmp_path / "line.png", tmp_path / "keys.txt").stdout == f"{LINE}\n"


def test_read_text_line_reports_mismatched_dictionary(read_line):
    result = read_line(shared("samples", "text_line_doc.jpg"), shared("samples", "en_dict.txt"))
    assert result.returncode == 1
    assert "the dictionary has" in result.stderr
