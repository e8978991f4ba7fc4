"""The runtime's statistics, summed over the models of one servable."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from oarlock.runtime import Model
from oarlock.serving.metrics.families import Labels

SeriesKey: TypeAlias = tuple[str, Labels]  # the name without its prefix, and the labels besides model and version

_LABEL_NAMES = {"context_cache": "result", "transforms": "kind", "engine_runs": "engine"}


class PassTotal(NamedTuple):
    name: str
    rewrites: int
    seconds: float


def get_model_labels(models: Sequence[Model]) -> dict[str, str]:
    return {
        label: "+".join(sorted({getattr(model, label) for model in models}))
        for label in ("format", "engine", "precision")
    }


def sum_pass_reports(models: Sequence[Model]) -> list[PassTotal]:
    totals: dict[str, PassTotal] = {}
    for model in models:
        for report in model.pass_reports:
            _, rewrite_count, seconds = totals.get(report.name, ("", 0, 0.0))
            totals[report.name] = PassTotal(report.name, rewrite_count + report.rewrites, seconds + report.seconds)
    return list(totals.values())


def sum_op_counts(models: Sequence[Model]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for model in models:
        counts.update(model.op_counts)
    return counts


def read_runtime_counters(models: Sequence[Model]) -> Counter[SeriesKey]:
    counters: Counter[SeriesKey] = Counter()
    for model in models:
        snapshot = model.stats.snapshot()
        counters["scopes_dropped", ()] += snapshot.scopes_dropped
        counters["engine_runs", (("engine", model.engine),)] += 0  # so that the series exists before the first run
        for name, label_name in _LABEL_NAMES.items():
            for label_value, count in getattr(snapshot, name).items():
                counters[name, ((label_name, label_value),)] += count
        for device, stats in snapshot.devices.items():
            counters["gc_freed_bytes", (("device", device),)] += stats.gc_freed_bytes
            counters["gc_freed_vars", (("device", device),)] += stats.gc_freed_vars
    return counters


def read_runtime_gauges(models: Sequence[Model]) -> Counter[SeriesKey]:
    gauges: Counter[SeriesKey] = Counter()
    for model in models:
        snapshot = model.stats.snapshot()
        gauges["scopes_alive", ()] += snapshot.scopes_alive
        for device, stats in snapshot.devices.items():
            gauges["run_peak_bytes", (("device", device),)] += stats.run_peak_bytes
            gauges["compile_cache_bytes", (("device", device),)] += stats.compile_cache_bytes
    return gauges
