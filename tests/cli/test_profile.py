"""`oarlock profile`: its tables, its trace and its plot."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import oarlock
from tests.cli.models import DIGITS, save_loop_model
from tests.support.models import noise

FAST_OPTIONS = ("--runs", 3, "--threads", 1)


@pytest.mark.parametrize("engine", ["onednn", "onnxruntime"])
def test_engine_layers_are_named_after_paddle_ops(oarlock_command, engine):
    result = oarlock_command(
        "profile", DIGITS, "--json", "--engine", engine, "--shape", "image=64,1,8,8", *FAST_OPTIONS
    )
    report = json.loads(result.output)
    (step,) = report["steps"]
    assert (report["inputs"], step["runs_on"]) == ({"image": [64, 1, 8, 8]}, engine)
    assert 0 < step["seconds"] <= report["seconds"]
    op_labels = {op for layer in step["layers"] for op in layer["ops"]}
    ops = oarlock.load(DIGITS, engine, warm_up=False).context.program.walk()
    assert {op.label for op in ops if op.type in ("conv2d", "pool2d", "softmax")} <= op_labels


def test_tables_list_top_steps_and_layers(oarlock_command):
    options = "--op-by-op", "--engine", "onnxruntime", "--top", 4, *FAST_OPTIONS
    output = oarlock_command("profile", DIGITS, *options).output
    assert "Steps, 4 of 10" in output
    assert "conv2d" in output.partition("Engine layers by op type")[2]


def test_trace_has_nested_slices_and_one_per_loop_iteration(oarlock_command):
    oarlock_command(
        "profile", save_loop_model(Path("loop")), "--op-by-op", "--no-passes", "--trace", "t.json", *FAST_OPTIONS
    )
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in slices if event["tid"] == 1].count("elementwise_add(y)") == 3
    assert {event["ph"] for event in events} == {"M", "X", "C"}
    for track in (1, 2):
        open_slice_ends = []
        for event in sorted((event for event in slices if event["tid"] == track), key=lambda e: (e["ts"], -e["dur"])):
            open_slice_ends = [end for end in open_slice_ends if end > event["ts"]]
            assert all(event["ts"] + event["dur"] <= end for end in open_slice_ends)
            open_slice_ends.append(event["ts"] + event["dur"])


def test_live_bytes_equal_tensor_sizes(oarlock_command):
    np.save("x.npy", noise((5, 1, 8, 8)))
    result = oarlock_command(
        "profile", DIGITS, "-i", "x.npy", "--no-passes", "--memory", "m.svg", "--json", *FAST_OPTIONS
    )
    live_bytes = json.loads(result.output)["live_bytes"]
    model = oarlock.load(DIGITS, "onnxruntime")
    assert len(live_bytes["gc_on"]) == len(live_bytes["gc_off"]) == 14
    activation_bytes = model.run({"image": np.load("x.npy")}, ["conv2d.19"])["conv2d.19"].nbytes
    assert live_bytes["gc_on"][:3] == [1280 + activation_bytes, 2 * activation_bytes, 2 * activation_bytes]
    assert live_bytes["gc_off"][:3] == [
        1280 + activation_bytes,
        1280 + 2 * activation_bytes,
        1280 + 3 * activation_bytes,
    ]
    assert "GC off: peak" in "".join(ElementTree.parse("m.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shape absent=1", "--shape names 'absent'"),
        ("--shape image=1,a", "takes sizes"),
        ("--shape image=1,3,8,8", "must be float32[-1, 1, 8, 8]"),
        ("--shape image=999999999,1,8,8", "cannot create a synthetic input"),
        ("--trace digits/inference.json", "one of the input files"),
        ("--trace a.svg --memory a.svg", "same file name"),
    ],
)
def test_invalid_arguments_are_rejected(oarlock_command, arguments, message):
    shutil.copytree(DIGITS, "digits")
    assert message in oarlock_command("profile", "digits", "--engine", "onnxruntime", *arguments.split()).error
