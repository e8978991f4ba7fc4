import numpy as np
import pytest

from oarlock.runtime.autotune.benchmark import VariantBenchmark


@pytest.mark.parametrize("seed", range(10))
def test_fastest_candidate_wins_despite_stalls(seed):
    rng = np.random.default_rng(seed)
    seconds = dict(zip("abcd", rng.permutation([0.001, 0.0012, 0.0014, 0.01]), strict=True))
    benchmark, runs = VariantBenchmark(list(seconds)), []
    while benchmark.winner is None:
        candidate, is_measured = benchmark.choose_candidate()
        runs.append(candidate)
        if is_measured:
            benchmark.record_run(candidate, seconds[candidate] * (20 if len(runs) % 17 == 0 else rng.uniform(1, 1.1)))

    assert benchmark.winner == min(seconds, key=seconds.get)
    assert runs.count(max(seconds, key=seconds.get)) <= 6
