"""Combines the metrics of several worker processes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

from oarlock.serving.metrics.families import FAMILIES, Labels, MetricSamples, SampleKey
from oarlock.serving.metrics.model_metrics import RequestTotals

TotalsByModel: TypeAlias = dict[tuple[str, str], RequestTotals]  # by name and version


class WorkerMetricsAggregator:
    """A dead worker's last counts stay in the sums, so that no counter decreases."""

    def __init__(self) -> None:
        self._latest_samples: dict[int, MetricSamples] = {}
        self._dead_worker_counts: Counter[SampleKey] = Counter()

    def combine_samples(
        self, samples_by_worker: Mapping[int, MetricSamples], live_ids: Collection[int]
    ) -> MetricSamples:
        self._latest_samples |= samples_by_worker
        for worker_id in [worker_id for worker_id in self._latest_samples if worker_id not in live_ids]:
            samples = self._latest_samples.pop(worker_id)
            self._dead_worker_counts.update({key: samples[key] for key in samples if FAMILIES[key[0]].type != "gauge"})
        combined: MetricSamples = {}
        for samples in self._latest_samples.values():
            for key, value in samples.items():
                previous = combined.get(key, 0)
                combined[key] = previous + value if _is_summed(key) else max(previous, value)
        served_models = {_get_model_key(labels) for _, _, labels in combined}
        for key, count in list(self._dead_worker_counts.items()):
            name, _ = model_key = _get_model_key(key[2])
            if not name or model_key in served_models:
                combined[key] = combined.get(key, 0) + count
            else:
                del self._dead_worker_counts[key]
        return combined


def combine_totals(worker_totals: Iterable[TotalsByModel]) -> TotalsByModel:
    combined: TotalsByModel = {}
    for totals_by_model in worker_totals:
        for key, totals in totals_by_model.items():
            if previous := combined.get(key):
                sums: list[Any] = [left + right for left, right in zip(previous, totals, strict=True)]
                last_request_at = max(previous.last_request_at, totals.last_request_at)
                totals = RequestTotals(*sums)._replace(last_request_at=last_request_at)
            combined[key] = totals
    return combined


def _is_summed(key: SampleKey) -> bool:
    """Workers that share a GPU each report its whole capacity."""
    family, _, labels = key
    return FAMILIES[family].is_summed and ("state", "total") not in labels


def _get_model_key(labels: Labels) -> tuple[str | None, str | None]:
    values = dict(labels)
    return values.get("model"), values.get("version")
