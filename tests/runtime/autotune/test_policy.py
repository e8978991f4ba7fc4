"""The autotuning policy, called with plain values."""

import pytest

from oarlock.compiler.region import VariantConfig
from oarlock.engines import get_engine
from oarlock.runtime.autotune import policy
from oarlock.runtime.autotune.policy import Decision, RegionTraits, ShapeUsage, Strategy
from oarlock.runtime.autotune.saturation import SaturationDetector

ONEDNN, ORT = get_engine("onednn"), get_engine("onnxruntime")
AUTO = RegionTraits((ONEDNN, ORT), ORT, core_count=4, compile_seconds=0.1)


def make_usage(run_count, seconds_per_run, multiplier=3):
    return ShapeUsage(0.0, multiplier, 0.0, run_count, run_count * seconds_per_run, seconds_per_run)


def describe_configs(configs):
    return [str(config) for config in configs]


def test_fallback_engine_has_the_cheapest_new_shapes():
    assert policy.choose_fallback_engine([ONEDNN, ORT]) is ORT
    assert policy.choose_fallback_engine([ONEDNN]) is ONEDNN


@pytest.mark.parametrize(
    ("run_count", "seconds_per_run", "dynamic_seconds", "expected"),
    [
        (4, 10.0, 40.0, Decision.WAIT),
        (5, 10.0, 50.0, Decision.COMPILE),
        (29, 0.01, 0.29, Decision.WAIT),
        (31, 0.01, 0.31, Decision.COMPILE),
        (31, 0.01, 6.0, Decision.COMPILE),
        (31, 0.01, 6.5, Decision.RESET),
    ],
)
def test_shape_is_compiled_once_it_recurs_and_repays_the_compilation(
    run_count, seconds_per_run, dynamic_seconds, expected
):
    usage = make_usage(run_count, seconds_per_run)
    assert policy.decide_compilation(AUTO, usage, dynamic_seconds, is_static=True) is expected


def test_varied_shapes_are_never_too_rare():
    assert policy.decide_compilation(AUTO, make_usage(31, 0.01), 1000.0, is_static=False) is Decision.COMPILE


@pytest.mark.parametrize(
    ("seconds_per_run", "is_saturated", "expected"),
    [
        (0.1, False, ["onednn"]),
        (0.1, True, ["onednn, single-threaded"]),
        (0.001, False, ["onednn", "onnxruntime", "onednn, single-threaded", "onnxruntime, single-threaded"]),
        (0.00002, True, ["onnxruntime, single-threaded"]),
    ],
)
def test_short_runs_get_more_static_candidates(seconds_per_run, is_saturated, expected):
    configs = policy.choose_static_configs(AUTO, make_usage(100, seconds_per_run), is_saturated=is_saturated)
    assert describe_configs(configs) == expected


def test_fixed_engine_is_kept_however_short_the_runs():
    traits = RegionTraits((ONEDNN,), ONEDNN, core_count=1, compile_seconds=0.1)
    assert describe_configs(policy.choose_static_configs(traits, make_usage(9, 1e-6), is_saturated=False)) == ["onednn"]


@pytest.mark.parametrize(
    ("run_count", "seconds_per_run", "expected"),
    [(1000, 0.01, ["onnxruntime"]), (10, 0.05, ["onnxruntime"]), (100, 0.05, ["onednn", "onnxruntime"])],
)
def test_only_long_runs_try_another_engine_on_varied_shapes(run_count, seconds_per_run, expected):
    configs = policy.choose_dynamic_configs(AUTO, make_usage(run_count, seconds_per_run), is_saturated=False)
    assert describe_configs(configs) == expected


def test_batch_is_split_only_onto_idle_cores():
    usage = make_usage(10, 0.01)
    assert policy.choose_split_config(AUTO, usage, is_saturated=False) == VariantConfig(ONEDNN, single_threaded=True)
    assert policy.choose_split_config(AUTO, usage, is_saturated=True) is None
    assert policy.choose_split_config(AUTO, make_usage(10, 0.0001), is_saturated=False) is None
    assert policy.choose_split_config(AUTO._replace(core_count=1), usage, is_saturated=False) is None
    assert policy.choose_split_config(AUTO._replace(engines=(ORT,)), usage, is_saturated=False) is None


@pytest.mark.parametrize(
    ("row_count", "core_count", "run_seconds", "expected"), [(6, 2, 1.0, 1), (6, 2, 0.002, 3), (7, 2, 0.001, 1)]
)
def test_parts_are_balanced_and_not_too_short(row_count, core_count, run_seconds, expected):
    assert policy.choose_rows_per_part(row_count, core_count, run_seconds) == expected


def test_dynamic_strategies_depend_on_saturation():
    fallback, single_threaded = configs = [VariantConfig(ORT), VariantConfig(ONEDNN, single_threaded=True)]
    saturated = policy.list_dynamic_strategies(AUTO, configs, is_saturated=True, is_splittable=False)
    idle = policy.list_dynamic_strategies(AUTO, configs, is_saturated=False, is_splittable=True)
    assert saturated == [Strategy(single_threaded)]
    assert idle == [Strategy(fallback), Strategy(single_threaded, splits_batch=True)]


def test_saturation_outlasts_a_short_gap_between_runs():
    detector = SaturationDetector(core_count=2)
    assert [detector.begin_run("first"), detector.begin_run("second")] == [False, True]
    detector.end_run("first")
    detector.end_run("second")
    results = []
    for run in range(5):
        results.append(detector.begin_run(run))
        detector.end_run(run)
    assert results == [True, True, True, False, False]
