"""Memory use, thread counts and the complexity of loading."""

import cProfile
import pstats
import tempfile
import weakref

import pytest

import oarlock
from tests.passes.harness import conv, op
from tests.runtime import measures
from tests.support.answers import assert_same_answers
from tests.support.data import REPOSITORY
from tests.support.models import noise
from tests.support.tiny_models import build, save


def test_gc_reduces_resnet50_peak_fivefold_and_metric_matches_resident_memory():
    peaks = measures.measure_gc_peaks(measures.export_resnet50(), passes=True)
    assert peaks["off"][0] >= 5 * peaks["on"][0]
    for metric_bytes, resident_bytes in peaks.values():
        assert resident_bytes == pytest.approx(metric_bytes, rel=0.1)


@pytest.mark.parametrize("cycle_count", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_memory_and_threads_are_stable_over_load_cycles(cycle_count):
    samples = measures.measure_load_cycles(REPOSITORY / "examples/models/digits", cycle_count)
    (early_bytes, early_thread_count), (late_bytes, late_thread_count) = (
        map(min, zip(*window, strict=True)) for window in (samples[10:20], samples[-10:])
    )
    assert late_thread_count <= early_thread_count + 1, "the engines' shared pool starts its workers lazily"
    assert late_bytes - early_bytes < 3 * measures.MB + cycle_count * 20_000


@pytest.mark.parametrize("kind", measures.PROGRAM_KINDS)
def test_load_call_count_is_linear_in_op_count(kind):
    def count_calls(layer_count):
        program, profile = measures.make_long_program(kind, layer_count), cProfile.Profile()
        profile.runcall(oarlock.Model, program, engine="onnxruntime", threads=1, warm_up=False)
        return pstats.Stats(profile).total_calls

    count_calls(1)
    assert count_calls(200) < 10.5 * count_calls(20)


@pytest.fixture
def large_weight_model(tmp_path):
    """(model directory, feeds). A pass replaces the model's 4 MB filter with a scaled copy."""
    ops = [conv(), op("scale", "c", "y", scale=2.0)]
    program = build(
        {"x": ("float32", [-1, 1024, 1, 1])}, ops, {"y": ("float32", None)}, {"w": noise((1024, 1024, 1, 1))}
    )
    return save(program, tmp_path / "model"), {"x": noise((1, 1024, 1, 1), 1)}


def test_folded_weight_is_spilled_and_still_serves_other_signatures(large_weight_model, monkeypatch):
    model_directory, feeds = large_weight_model
    weight_references = []

    def read_and_track_weight(path):
        program = oarlock.read_program(path)
        weight_references.append(weakref.ref(program.weights["w"]))
        return program

    monkeypatch.setattr("oarlock.config.tuned_file.read_program", read_and_track_weight)
    model = oarlock.load(model_directory, "onnxruntime")
    (model_directory / "model.pdiparams").write_bytes(b"replaced")
    assert weight_references[0]() is None
    assert_same_answers([2 * model.run(feeds, ["c"])["c"]], [model.run(feeds)["y"]])


@pytest.mark.parametrize("engine", ["onednn", "onnxruntime"])
def test_close_frees_weights_immediately(large_weight_model, engine):
    model_directory, feeds = large_weight_model
    model = oarlock.load(model_directory, engine)
    model.specialise(feeds)
    weights = list(map(weakref.ref, model.context.program.weights.values()))
    model.close()
    assert {weight() is None for weight in weights} == {True}


def test_folded_weight_stays_in_memory_without_temporary_directory(large_weight_model, monkeypatch):
    model_directory, feeds = large_weight_model
    monkeypatch.setattr(tempfile, "tempdir", str(model_directory / "missing"))
    model = oarlock.load(model_directory, "onnxruntime")
    assert_same_answers([2 * model.run(feeds, ["c"])["c"]], [model.run(feeds)["y"]])
