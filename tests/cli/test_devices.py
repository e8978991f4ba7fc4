"""`--device`, and its precedence over `oarlock.yaml`, on fake GPUs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from oarlock.analysis.graph_layout import GraphRow, lay_out_graph
from oarlock.engines import list_engine_names
from oarlock.program import Device, Op
from tests.cli.models import DIGITS, read_svg_texts, save_loop_model
from tests.support import image_models
from tests.support.tiny_models import affine, save

pytestmark = pytest.mark.usefixtures("list_used_gpus")


def test_run_computes_tensors_on_requested_device(oarlock_command, list_used_gpus):
    np.save("x.npy", np.ones((1, 4), "float32"))
    oarlock_command("run", save(affine(), Path("model")), "-i", "x.npy", "-o", "y.npy", "--device", "cuda:1")
    assert np.load("y.npy").tolist() == [[4] * 4]
    assert list_used_gpus() == ["cuda:1"]


@pytest.mark.parametrize("input_arguments", ["images/green.png", "--input images"], ids=["image", "dataset"])
@pytest.mark.parametrize(
    ("settings", "options", "expected_gpus"),
    [
        ("device: cuda:1", "", ["cuda:1"]),
        ("device: cuda:1", "--device cpu", []),
        ("device: cuda:1", "--device cuda", ["cuda:0"]),
        ("engine: onednn", "--device cuda --engine auto", ["cuda:0"]),
    ],
)
def test_only_given_options_override_pipeline_settings(
    oarlock_command, list_used_gpus, input_arguments, settings, options, expected_gpus
):
    model = image_models.classifier(Path("model"), settings=f"pipeline: auto\n{settings}")
    Path("images").mkdir()
    Image.new("RGB", (40, 40), "lime").save("images/green.png")
    assert oarlock_command("run", model, *f"{input_arguments} {options}".split(), "-o", "out.jsonl").error == ""
    assert '"green"' in Path("out.jsonl").read_text()
    assert list_used_gpus() == expected_gpus


@pytest.mark.parametrize("command", ["run", "inspect", "profile"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--device tpu", "device must be"),
        ("--device cuda:2", "cuda:2 does not exist"),
        ("--device cuda --engine onednn", "change engine or device"),
    ],
)
def test_unavailable_device_is_rejected(oarlock_command, command, options, message):
    assert message in oarlock_command(command, DIGITS, *options.split()).error


@pytest.mark.parametrize("command", ["run", "inspect", "profile"])
def test_help_lists_registered_engines(oarlock_command, command):
    assert ", ".join(list_engine_names()) in oarlock_command(command, "--help").output


def test_inspect_shows_devices_and_transfers(oarlock_command):
    expected = [("transfer", "cuda:0"), ("torch", "cuda:0"), ("transfer", "cpu")]
    steps = json.loads(oarlock_command("inspect", DIGITS, "--device", "cuda", "--json").output)["steps"]
    assert [(step["runs_on"], step["device"]) for step in steps] == expected

    table = oarlock_command("inspect", DIGITS, "--device", "cuda", "--picture", "graph.svg").output
    assert re.findall(r"^\d +(\w+) +(\S+)", table.partition("Steps")[2], re.MULTILINE) == expected
    colours = {text.text: text.get("fill") for text in read_svg_texts("graph.svg")}
    assert colours["transfer image"] == colours["1 step: transfer to cuda:0"] != colours["1 step: torch on cuda:0"]
    assert {"transfer probabilities", "1: cuda:0", "2: cuda:0", "3: cpu"} <= colours.keys()


def test_diagram_links_each_reader_to_copy_on_its_device():
    gpu = Device.parse("cuda:0")
    writer = GraphRow(Op("relu", {}, {"Out": ["x"]}))
    transfer = GraphRow(Op("transfer", {"X": ["x"]}, {"Out": ["x"]}), device=gpu, is_transfer=True)
    gpu_reader, host_reader = GraphRow(Op("abs", {"X": ["x"]}), device=gpu), GraphRow(Op("abs", {"X": ["x"]}))
    lay_out_graph([writer, transfer, gpu_reader, host_reader])
    assert [row.producers for row in (transfer, gpu_reader, host_reader)] == [[writer], [transfer], [writer]]


def test_profile_times_transfers_and_loop_on_device(oarlock_command):
    model = save_loop_model(Path("loop"))
    options = "--device cuda --no-passes --runs 3 --json --trace trace.json --memory memory.svg"
    steps = json.loads(oarlock_command("profile", model, *options.split()).output)["steps"]
    assert {"transfer", "torch", "control flow"} <= {step["runs_on"] for step in steps}


@pytest.mark.parametrize("gpu_directory", ["model", "pipeline"])
def test_tune_rejects_settings_that_name_gpu(oarlock_command, list_used_gpus, gpu_directory):
    save(affine(), Path("model"))
    Path("pipeline").mkdir()
    Path(gpu_directory, "oarlock.yaml").write_text("device: cuda:1")
    error = oarlock_command("tune", "model", "--samples", ".", "--pipeline", "pipeline").error
    assert f"{gpu_directory}/oarlock.yaml: device is 'cuda:1', but `oarlock tune` supports only the CPU" in error
    assert list_used_gpus() == []
