"""The search finds the sensitive layers, and never uses the held-out samples."""

import numpy as np
import pytest

from oarlock.tuning import Sample, search, timing, tune_precision
from oarlock.tuning.samples import split_samples
from oarlock_client.errors import InvalidArgumentError
from tests.support.models import noise
from tests.tuning.models import CHANNEL_COUNT, build_conv_chain, make_unambiguous_inputs, needs_bfloat16, needs_int8


@pytest.fixture(autouse=True)
def fixed_timings(monkeypatch):
    monkeypatch.setattr(timing, "benchmark_models", lambda models, samples: [2.0, 1.0])


@pytest.mark.parametrize("seed", range(20))
def test_two_sensitive_layers_among_a_hundred_are_isolated(seed):
    rng = np.random.default_rng(seed)
    errors = {f"layer{index}": rng.random() for index in range(100)}
    sensitive_layers = set(rng.choice(list(errors), 2, replace=False))
    errors |= dict.fromkeys(sensitive_layers, 1000)
    ranking = search.rank_layer_groups(dict.fromkeys(errors, 1.0), lambda names: sum(map(errors.get, names)))
    assert (
        set(search.find_longest_passing_prefix(ranking, lambda names: sensitive_layers.isdisjoint(names)))
        == errors.keys() - sensitive_layers
    )


@pytest.mark.parametrize(
    "precision", [pytest.param("bfloat16", marks=needs_bfloat16), pytest.param("int8", marks=needs_int8)]
)
def test_sensitive_layer_is_kept_in_float32(precision):
    program = build_conv_chain(sensitive_index=3)
    samples = [Sample("batch", {"x": make_unambiguous_inputs(program, 240)})]
    result = tune_precision(program, samples, precisions=[precision], threads=1)
    all_layers_trial, mixed_trial = result.trials
    assert not all_layers_trial.is_passing and all_layers_trial.agreement.ratio < 0.9
    assert result.best_trial is mixed_trial and mixed_trial.agreement.total_count == 120
    assert all_layers_trial.choice.layers - mixed_trial.choice.layers == {"h3"}


@needs_int8
def test_held_out_samples_affect_neither_calibration_nor_search(monkeypatch):
    """They are far outside the range of the search samples, so a choice based on those must fail on them."""
    program = build_conv_chain(1)
    input_sets = make_unambiguous_inputs(program, 120) / 100, noise((120, CHANNEL_COUNT, 1, 1), seed=1)
    halves = [[Sample(str(row.sum()), {"x": row[None]}) for row in rows] for rows in input_sets]
    monkeypatch.setattr("oarlock.tuning.tuner.split_samples", lambda samples: halves)
    result = tune_precision(program, halves[0], precisions=["int8"], threads=1)
    [trial] = result.trials
    assert max(np.abs(list(trial.choice.ranges.values())).ravel()) < 0.1
    assert trial.is_held_out and trial.agreement.ratio < 0.9
    assert result.best_trial is None


def test_no_duplicate_or_source_is_in_both_sets():
    samples = [Sample(f"page{value // 5}", {"x": np.array([value])}) for value in range(100)]
    search_samples, held_out = split_samples([*samples, *(Sample("copies", sample.feeds) for sample in samples[:7])])
    assert sorted(sample.feeds["x"].item() for sample in search_samples + held_out) == list(range(100))
    assert {sample.source for sample in search_samples}.isdisjoint(sample.source for sample in held_out)


@pytest.mark.parametrize(
    ("distinct_count", "copy_count", "cause"), [(150, 1, "got 75 held-out classes"), (10, 30, "got 10 distinct")]
)
def test_too_few_samples_are_rejected(distinct_count, copy_count, cause):
    x = np.tile(make_unambiguous_inputs(build_conv_chain(1), distinct_count), (copy_count, 1, 1, 1))
    with pytest.raises(InvalidArgumentError, match=f"too few samples.*{cause}"):
        tune_precision(build_conv_chain(1), [Sample("batch", {"x": x})])
