"""Runs jobs as one batch: their feeds are concatenated along the first dimension, and the outputs are split."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from oarlock.ops.lowering.value import joined_lod
from oarlock.program import LoDTensor, Tensor
from oarlock.runtime import Model
from oarlock.serving.request_context import Clock, RequestContext
from oarlock.serving.scheduler.job import Job


class TensorJob(Job):
    """`max_batch_row_count` may exceed 1 only if the model's rows, or its sequences, are proven independent.

    A sequence counts as one row. `feeds` are the result of `model.validate_feeds`.
    """

    def __init__(
        self,
        context: RequestContext,
        model: Model,
        feeds: Mapping[str, Tensor],
        fetch: Sequence[str] | None,
        max_batch_row_count: int,
    ) -> None:
        self.context, self.model, self.feeds, self.fetch = context, model, feeds, fetch
        self.max_batch_row_count = max_batch_row_count
        self.run_bytes = model.estimate_bytes(feeds)
        self.row_count = _count_rows(next(iter(feeds.values()), None)) or 1

    def prepare_to_wait(self) -> None:
        self.input_bytes = sum([value.nbytes for value in self.feeds.values()])
        if self.row_count < self.max_batch_row_count:
            row_shapes = []
            for spec in self.model.inputs:
                feed = self.feeds.get(spec.name)
                if feed is None or _count_rows(feed) != self.row_count or (type(feed) is LoDTensor) != spec.lod_level:
                    return
                row_shapes.append(feed.shape[1:])
            self.batch_key = (self.model, tuple(row_shapes), self.fetch and tuple(self.fetch))

    def run(self, single_threaded: bool) -> dict[str, Tensor]:
        """Without `raise_if_aborted`, an endless loop with no deadline would keep its slot after a disconnect."""
        return self.model.run_validated(
            self.feeds, self.fetch, self.runtime_deadline, single_threaded, self.context.raise_if_aborted
        )

    def run_batch(self, jobs: Sequence[Job], single_threaded: bool) -> Sequence[Any] | None:
        members = cast("Sequence[TensorJob]", jobs)
        feeds = {name: _concatenate_feeds([job.feeds[name] for job in members]) for name in self.feeds}
        deadline = max(jobs, key=lambda job: job.context.deadline).runtime_deadline
        row_sources = self.model.sequence_row_sources or {}
        results: list[dict[str, Tensor]] = [{} for _ in jobs]
        for name, output in self.model.run_validated(feeds, self.fetch, deadline, single_threaded).items():
            source, data = row_sources.get(name), np.asarray(output)
            row_counts = [job.feeds[source].shape[0] if source else job.row_count for job in members]
            lod = output.lod if type(output) is LoDTensor else None
            if data.shape[:1] != (sum(row_counts),) or (lod and not (source and lod == _get_lod(feeds[source]))):
                return None
            ends = itertools.accumulate(row_counts)
            for job, result, end, row_count in zip(members, results, ends, row_counts, strict=True):
                rows = data[end - row_count : end]
                result[name] = LoDTensor.unchecked(rows, _get_lod(job.feeds[source])) if lod and source else rows
        return results


def run_jobs(jobs: Sequence[Job], clock: Clock) -> None:
    """Set each job's result or error. If their batch fails, each job runs alone, so that only an invalid one fails."""
    single_threaded = jobs[0].single_threaded
    if len(jobs) > 1 and _try_run_batch(jobs, single_threaded, clock):
        return
    for job in jobs:
        job.started_at = started_at = clock()
        try:
            job.result = job.run(single_threaded)
            job.batch_row_count = job.row_count
        except Exception as error:
            job.error = error
        job.run_seconds = clock() - started_at


def _try_run_batch(jobs: Sequence[Job], single_threaded: bool, clock: Clock) -> bool:
    started_at = clock()
    try:
        results = jobs[0].run_batch(jobs, single_threaded)
    except Exception:
        return False
    if results is None:
        return False
    run_seconds = clock() - started_at
    for job, result in zip(jobs, results, strict=True):
        job.result, job.started_at, job.run_seconds = result, started_at, run_seconds
    jobs[0].batch_row_count = sum(job.row_count for job in jobs)
    return True


def _count_rows(value: Tensor | None) -> int:
    """0 for a value that is never batched."""
    if type(value) is LoDTensor:
        return len(value.lod[0]) - 1 if len(value.lod) == 1 and len(value.data) else 0
    return len(value) if type(value) is np.ndarray and value.ndim else 0


def _get_lod(value: Tensor) -> list[list[int]]:
    return cast(LoDTensor, value).lod


def _concatenate_feeds(values: Sequence[Any]) -> Tensor:
    if type(values[0]) is not LoDTensor:
        return np.concatenate(values)
    lod = joined_lod([value.lod for value in values])
    return LoDTensor.unchecked(np.concatenate([value.data for value in values]), lod)
