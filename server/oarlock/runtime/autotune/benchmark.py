"""Finds the fastest of several equivalent candidates by giving them real runs in turn.

Timing them in the background would take cores from the requests, and measure that contention instead.
"""

import itertools
from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

Candidate = TypeVar("Candidate", bound=Hashable)

_RUNS_PER_TURN = 5
_COLD_RUNS_PER_TURN = 2  # these find another candidate's weights in the CPU's caches, and are not measured
_MIN_SAMPLE_COUNT = 9
_MIN_SECONDS_PER_CANDIDATE = 0.08  # so that short runs are compared on many samples
_ELIMINATION_RATIO = 2.0  # a candidate this many times slower than the best after one turn is dropped


class VariantBenchmark(Generic[Candidate]):
    """Compares a `quantile` of each candidate's times. Where all runs do the same work, a low one excludes noise."""

    def __init__(self, candidates: Sequence[Candidate], quantile: float = 0.5) -> None:
        self.winner = candidates[0] if len(candidates) == 1 else None
        self._quantile = quantile
        self._samples: dict[Candidate, list[float]] = {candidate: [] for candidate in candidates}
        self._remaining = list(candidates)
        self._run_indexes = itertools.count()
        self._total_seconds = 0.0

    def choose_candidate(self) -> tuple[Candidate, bool]:
        """The candidate for the next run, and whether to record that run."""
        turn, position = divmod(next(self._run_indexes), _RUNS_PER_TURN)
        remaining = self._remaining
        return remaining[turn % len(remaining)], position >= _COLD_RUNS_PER_TURN

    def record_run(self, candidate: Candidate, seconds: float, work: int = 1) -> None:
        """`work` makes runs of different sizes comparable."""
        self._samples[candidate].append(seconds / work)
        self._total_seconds += seconds
        remaining = self._remaining
        sample_count = min(len(self._samples[other]) for other in remaining)
        min_total_seconds = _MIN_SECONDS_PER_CANDIDATE * len(remaining)
        is_complete = sample_count >= _MIN_SAMPLE_COUNT and self._total_seconds >= min_total_seconds
        if is_complete or sample_count == _RUNS_PER_TURN - _COLD_RUNS_PER_TURN:
            costs = {other: self._compute_cost(other) for other in remaining}
            best = min(costs, key=costs.__getitem__)
            limit = _ELIMINATION_RATIO * costs[best]
            self._remaining = [best] if is_complete else [other for other in remaining if costs[other] <= limit]
            if len(self._remaining) == 1:
                self.winner = best

    def _compute_cost(self, candidate: Candidate) -> float:
        samples = sorted(self._samples[candidate])
        return samples[int(self._quantile * len(samples))]
