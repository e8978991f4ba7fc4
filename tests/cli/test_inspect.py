"""`oarlock inspect`: its report and its diagram."""

import itertools
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from oarlock.analysis.graph_layout import GraphRow, lay_out_graph
from oarlock.analysis.svg import estimate_text_width
from tests.cli.models import DIGITS, MARKUP_NAME, read_svg_texts, save_loop_model, save_unary_model
from tests.runtime.random_programs import random_program


def test_json_report_lists_inputs_ops_passes_and_steps(oarlock_command):
    report = json.loads(oarlock_command("inspect", DIGITS, "--json", "--engine", "onednn").output)
    assert report["format"] == "pir"
    assert report["inputs"] == [{"name": "image", "dtype": "float32", "shape": [-1, 1, 8, 8], "lod_level": 0}]
    assert report["outputs"][0]["shape"] == [-1, 10]
    assert (report["ops"]["before"]["batch_norm"], report["ops"]["after"].get("batch_norm")) == (3, None)
    rewrites = {entry["name"]: entry["rewrites"] for entry in report["passes"]}
    assert (rewrites["conv_bn_fuse_pass"], rewrites["conv_relu_mkldnn_fuse_pass"]) == (3, 3)
    (step,) = report["steps"]
    assert (step["runs_on"], step["frees"], len(step["ops"])) == ("onednn", ["image"], 7)


def test_tables_show_reason_for_declined_match(oarlock_command):
    output = oarlock_command("inspect", DIGITS, "--engine", "onnxruntime").output
    assert "Declined by conv_relu_mkldnn_fuse_pass" in output
    assert "the conv is not on oneDNN" in output


def test_body_steps_are_nested_under_control_flow_step(oarlock_command):
    result = oarlock_command("inspect", save_loop_model(Path("loop")), "--json", "--no-passes", "--picture", "loop.svg")
    (loop,) = [step for step in json.loads(result.output)["steps"] if step["runs_on"] == "control flow"]
    assert "elementwise_add(y)" in [op for step in loop["bodies"][0] for op in step["ops"]]
    assert [text.text for text in read_svg_texts("loop.svg")].count("increment") == 2


def test_every_unsupported_op_is_listed(oarlock_command):
    model = save_unary_model(Path("model"), ["first_unknown", "relu", "second_unknown"])
    result = oarlock_command("inspect", model, "--json", "--picture", "graph.svg")
    assert (result.exit_status, json.loads(result.output)["unsupported"]) == (1, ["first_unknown", "second_unknown"])
    assert "second_unknown" in oarlock_command("inspect", model).output.partition("Unsupported")[2]
    colours = {text.text: text.get("fill") for text in read_svg_texts("graph.svg")}
    assert colours["first_unknown"] == colours["unsupported"] != colours["relu"]


def test_program_without_weights_is_still_described(oarlock_command):
    shutil.copy(DIGITS / "inference.json", ".")
    result = oarlock_command("inspect", ".")
    assert result.exit_status == 1
    assert "conv2d" in result.output
    assert "weights are missing" in result.output


def test_diagram_colours_ops_by_removing_pass(oarlock_command):
    oarlock_command("inspect", DIGITS, "--engine", "onednn", "--picture", "digits.svg")
    colours = {text.text: text.get("fill") for text in reversed(read_svg_texts("digits.svg"))}
    assert colours["batch_norm"] == colours["3 removed by conv_bn_fuse_pass"] != colours["conv2d"] == colours["kept"]
    assert colours["conv2d + bias + relu"] == colours["1 step: onednn"]


def test_diagram_of_300_ops_fits_screen_without_small_or_overlapping_text(oarlock_command):
    model = save_unary_model(Path("model"), ["hard_sigmoid", "assign", "leaky_relu"] * 100)
    oarlock_command("inspect", model, "--engine", "onnxruntime", "--picture", "graph.svg")
    page = ElementTree.parse("graph.svg").getroot()
    assert float(page.get("width")) <= 1280
    assert float(page.get("height")) <= 1500
    boxes = sorted(
        (float(t.get("y")), float(t.get("x")), t.text, int(t.get("font-size"))) for t in read_svg_texts("graph.svg")
    )
    assert len(boxes) > 500
    assert min(size for *_, size in boxes) >= 11
    for (y, x, text, size), (next_y, next_x, *_) in itertools.pairwise(boxes):
        assert x + estimate_text_width(text, size) < next_x if y == next_y else next_y - y >= 11


@pytest.mark.parametrize("seed", range(10))
def test_op_is_never_drawn_on_occupied_lane(seed):
    rows = lay_out_graph(GraphRow(op) for op in random_program(seed)[0].walk())
    for row in rows:
        assert row.lane not in [other.lane for other in rows if other.index < row.index < other.last_reader_index]
        assert all(producer.index < row.index <= producer.last_reader_index for producer in row.producers)


def test_variable_names_are_escaped(oarlock_command):
    result = oarlock_command(
        "inspect", save_unary_model(Path("model"), ["relu"], MARKUP_NAME), "--picture", "graph.svg"
    )
    assert r"[bold]<b>&\x1b[31m模型" in result.output
    assert "\x1b" not in result.output
    assert "fetch [bold]<b>&?[31m模型" in [text.text for text in read_svg_texts("graph.svg")]


def test_picture_path_must_end_in_svg(oarlock_command):
    assert "must end in .svg" in oarlock_command("inspect", DIGITS, "--picture", "graph.png").error
