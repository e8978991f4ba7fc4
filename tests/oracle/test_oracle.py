"""The oracle must fail on incorrect outputs, or every test that uses it is vacuous."""

import numpy as np
import pytest

from oarlock_client import LoDTensor
from tests.oracle import PADDLE2, Api, PaddleError, Raw, cases, f32, lod
from tests.support.answers import describe_mismatch

DOUBLE = Api("x * 2", x=f32(2, 3))


@pytest.mark.parametrize("spelling", ["legacy", "pir"])
def test_case_passes_only_on_correct_outputs(spelling, monkeypatch):
    monkeypatch.setattr(cases, "_run", lambda model_directory, feeds, engine, passes: [feeds["x"] * 2])
    DOUBLE.verify(spelling)
    monkeypatch.setattr(cases, "_run", lambda model_directory, feeds, engine, passes: [feeds["x"] * 2.01])
    with pytest.raises(AssertionError, match="6 of 6 elements differ"):
        DOUBLE.verify(spelling)


def test_case_fails_on_missing_lod(monkeypatch):
    monkeypatch.setattr(cases, "_run", lambda model_directory, feeds, engine, passes: [np.maximum(feeds["X"], 0)])
    with pytest.raises(AssertionError, match=r"LoD is \[\], expected \[\[0, 2, 5\]\]"):
        Raw("relu", {"X": lod(f32(5, 3), [[0, 2, 5]])}).verify("legacy")


def test_case_fails_if_expected_error_is_not_raised(monkeypatch):
    monkeypatch.setattr(cases, "_run", lambda model_directory, feeds, engine, passes: [feeds["x"]])
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        Api("x * 2", x=f32(2), refused="scale").verify("legacy")


@pytest.mark.parametrize("only", [None, "pir"])
@pytest.mark.parametrize("name", "abcdefgh")
def test_each_engine_runs_each_declaration_and_pass_setting(name, only):
    case = Api("x", x=f32(1), id=name, only=only)
    runs = [run for spelling in case.spellings for run in case.settings(spelling, ["static", "dynamic"])]
    assert len(runs) == len({run[:2] for run in runs}) == len({run[1:] for run in runs}) == 4


def test_worker_restarts_after_crash():
    with pytest.raises(PaddleError, match="crashed"):
        PADDLE2.run("import os; os._exit(1)")
    assert PADDLE2.run("int(paddle.to_tensor(x).sum())", x=np.arange(4)) == 6


def make_pair_with_outliers(outlier_count, error):
    values = np.ones(20_000, "float32")
    values[:outlier_count] += error
    return values, np.ones_like(values)


@pytest.mark.parametrize(
    ("actual", "expected", "is_match"),
    [
        ([1.001, 100.1], [1.0, 100.0], True),
        ([1.02, 100.0], [1.0, 100.0], False),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], True),
        ([np.inf, 2.0], [np.inf, 1.0], False),
        ([-np.inf], [np.inf], False),
        ([np.nan], [1.0], False),
        ([1.0], [np.nan], False),
        ([2**62], [2**62 + 1], False),
        (np.float32(1), np.float64(1), False),
        (1.0, [1.0], False),
        (1.0, 2.0, False),
        (np.zeros((0, 2)), np.zeros((0, 2)), True),
        (LoDTensor([1, 2], [[0, 1, 2]]), LoDTensor([1, 2], [[0, 2]]), False),
        (*make_pair_with_outliers(2, 0.01), True),
        (*make_pair_with_outliers(3, 0.01), False),
        (*make_pair_with_outliers(1, 0.02), False),
        (*make_pair_with_outliers(1, np.nan), False),
    ],
)
def test_output_comparison_tolerances(actual, expected, is_match):
    assert (describe_mismatch(actual, expected) is None) == is_match
