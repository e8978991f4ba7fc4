"""Autotuned variants give the same outputs as the fallback variant, and stay within their memory budget."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from oarlock.engines import CompiledGraph, OneDnnEngine, get_engine
from oarlock.program import HOST
from oarlock.runtime.autotune.policy import RegionTraits
from oarlock.runtime.autotune.selector import VariantSelector
from oarlock.runtime.autotune.variant_cache import VariantCache
from oarlock.runtime.interpreter import RunState
from tests.support.answers import assert_same_answer
from tests.support.tiny_models import build

WEIGHT = np.random.default_rng(0).standard_normal((48, 48)).astype("float32") / 7
ONEDNN, ORT = get_engine("onednn"), get_engine("onnxruntime")


def make_model(softmax_axis=-1, **options):
    ops = [
        ("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "product"}, {}),
        ("softmax", {"X": "product"}, {"Out": "y"}, {"axis": softmax_axis}),
    ]
    declared = ("float32", (-1, -1, 48))
    return oarlock.Model(build({"x": declared}, ops, {"y": declared}, {"w": WEIGHT}), threads=2, **options)


def make_case(shape, softmax_axis=-1):
    x = np.random.default_rng(shape).standard_normal(shape).astype("float32")
    exponentials = np.exp(x @ WEIGHT)
    return x, exponentials / exponentials.sum(softmax_axis, keepdims=True)


class SimulatedRegion:
    """A selector whose clock advances by `seconds_per_run` at each reading, independently of real time."""

    def __init__(self, engines, softmax_axis=-1, seconds_per_run=0.05, capacity=1 << 28):
        (region,) = make_model(softmax_axis, engine=engines[-1].name, warm_up=False).context.regions
        self.softmax_axis, self.cache = softmax_axis, VariantCache({HOST: capacity})
        traits = RegionTraits(engines, engines[-1], core_count=2, compile_seconds=0.05)
        clock = itertools.count(step=seconds_per_run).__next__
        self.selector = VariantSelector(region.compiler, traits, region.fallback_variant, self.cache, clock)

    def check_output(self, shape, single_threaded=False):
        """Returns the engine that ran."""
        (x, expected), state = make_case(shape, self.softmax_axis), RunState(single_threaded=single_threaded)
        assert_same_answer(self.selector.run([x], state)[0], expected)
        self.cache.wait_for_job()
        (engine_name,) = state.engine_runs
        return engine_name


@pytest.mark.parametrize("softmax_axis", [-1, 0], ids=["independent rows", "dependent rows"])
@pytest.mark.parametrize("client_count", [1, 4])
@pytest.mark.parametrize("seconds_per_run", [0.003, 0.05])
@pytest.mark.parametrize("engines", [(ONEDNN, ORT), (ONEDNN,), (ORT,)], ids=["auto", "onednn", "onnxruntime"])
def test_outputs_are_correct_through_every_change_of_variant(engines, seconds_per_run, client_count, softmax_axis):
    region, rng = SimulatedRegion(engines, softmax_axis, seconds_per_run), np.random.default_rng(1)
    engine_names = set()
    with ThreadPoolExecutor(client_count) as pool:
        for _ in range(12):
            shapes = [(4, 8, 48), (3, 5, 48)] * 8 + [(rng.integers(1, 6), rng.integers(9, 400), 48) for _ in range(12)]
            engine_names.update(pool.map(lambda shape: region.check_output(shape, client_count > 1), shapes))
    assert engine_names == {engine.name for engine in engines}
    assert region.cache.used_bytes[HOST] > 0


class ReversedGraph(CompiledGraph):
    def __init__(self, graph):
        self.graph = graph

    def run(self, inputs):
        return [output[:, ::-1] for output in self.graph.run(inputs)]

    def run_split(self, inputs, rows_per_part):
        return [output[:, ::-1] for output in self.graph.run_split(inputs, rows_per_part)]

    def get_layer_times(self):
        return []


class FaultyEngine(OneDnnEngine):
    def compile_graph(self, graph, options):
        return ReversedGraph(super().compile_graph(graph, options))


def test_variant_with_wrong_outputs_never_serves(caplog):
    region = SimulatedRegion((FaultyEngine(), ORT))
    engine_names = {region.check_output((2, length, 48)) for length in [8] * 30 + list(range(9, 60))}
    assert engine_names == {"onnxruntime"}
    assert "disagrees with the fallback variant on shapes [[2, 8, 48]]" in caplog.text


def test_cache_stays_within_its_capacity():
    region, used_bytes = SimulatedRegion((ONEDNN, ORT), capacity=300_000), []
    for length in range(1, 25):
        for _ in range(8):
            region.check_output((1, length, 48))
        used_bytes.append(region.cache.used_bytes[HOST])
    assert 0 < max(used_bytes) <= 300_000
    assert region.check_output((1, 24, 48)) == "onednn", "idle shapes were evicted for the latest"
    region.selector.release_variants()
    assert region.cache.used_bytes[HOST] == 0


def test_only_a_common_shape_gets_a_static_variant():
    region = SimulatedRegion((ONEDNN, ORT), seconds_per_run=0.02)
    for length in [*range(1, 61)] * 10 + [7] * 20:
        region.check_output((1, length, 48))
    assert [length for length in range(1, 61) if region.check_output((1, length, 48)) == "onednn"] == [7]


def test_warm_up_compiles_only_for_warmup_shapes():
    assert make_model().stats.snapshot().compile_cache_bytes == 0
    with make_model(warmup_shapes=[{"x": (2, 7, 48)}]) as model:
        assert model.stats.snapshot().compile_cache_bytes > 0
        x, expected = make_case((2, 7, 48))
        assert_same_answer(model.run({"x": x})["y"], expected)
    assert model.stats.snapshot().compile_cache_bytes == 0


def test_engine_runs_name_the_engine_that_ran():
    model = make_model()
    model.run({"x": make_case((2, 7, 48))[0]})
    assert (model.engine, model.stats.snapshot().engine_runs) == ("onednn", {"onnxruntime": 1})


@pytest.mark.parametrize(("engine", "expected_engine"), [("auto", "onnxruntime"), ("onednn", "onednn")])
def test_without_autotuning_equal_requests_get_equal_bits(engine, expected_engine):
    model, feeds = make_model(engine=engine, autotune=False), {"x": make_case((4, 64, 48))[0]}
    first = model.run(feeds)["y"].tobytes()
    model.specialise(feeds)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: model.run(feeds)["y"].tobytes(), range(100))) == {first}
    snapshot = model.stats.snapshot()
    assert (model.engine, list(snapshot.engine_runs), snapshot.compile_cache_bytes) == (
        expected_engine,
        [expected_engine],
        0,
    )
