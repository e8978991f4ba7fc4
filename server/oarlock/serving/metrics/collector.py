"""Reads this process's metric samples at a scrape."""

from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate

import psutil
from prometheus_client.utils import floatToGoString

from oarlock.engines import Engine
from oarlock.serving.metrics import runtime_stats
from oarlock.serving.metrics.families import FAMILIES, MetricSamples
from oarlock.serving.metrics.model_metrics import Histogram, ModelMetrics
from oarlock.serving.repository.model_version import ModelVersion
from oarlock.serving.scheduler.state import ModelQueue


class _SampleWriter:
    """Writes samples with a fixed name prefix and fixed labels."""

    def __init__(self, samples: MetricSamples, prefix: str = "oarlock_", **labels: str) -> None:
        self._samples, self._prefix, self._labels = samples, prefix, tuple(labels.items())

    def write_value(self, name: str, value: float, suffix: str = "", **labels: str) -> None:
        family = self._prefix + name
        suffix = "_total" if FAMILIES[family].type == "counter" else suffix
        self._samples[family, suffix, (*self._labels, *labels.items())] = value

    def write_series(self, values: Mapping[runtime_stats.SeriesKey, int]) -> None:
        for (name, labels), value in values.items():
            self.write_value(name, value, **dict(labels))

    def write_histogram(self, name: str, histogram: Histogram, **labels: str) -> None:
        for bound, count in zip((*histogram.bounds, float("inf")), accumulate(histogram.counts), strict=True):
            self.write_value(name, count, "_bucket", **labels, le=floatToGoString(bound))
        self.write_value(name, sum(histogram.counts), "_count", **labels)
        self.write_value(name, histogram.total, "_sum", **labels)


def collect_model_samples(
    models: Iterable[ModelVersion],
    unrouted_request_metrics: ModelMetrics,
    count_queued_requests: Callable[[ModelQueue], int],
) -> MetricSamples:
    samples: MetricSamples = {}
    for model in models:
        writer = _SampleWriter(samples, model=model.name, version=model.version)
        handle = model.handle
        writer.write_value("requests_queued", count_queued_requests(handle.queue) if handle else 0)
        with model.metrics.lock:  # which also keeps the open handles from being closed
            _write_request_counts(writer, model.metrics)
            _write_version_metrics(writer, model)
            _write_runtime_metrics(writer, model)
    with unrouted_request_metrics.lock:
        _write_request_counts(_SampleWriter(samples, model="", version=""), unrouted_request_metrics)
    return samples


def collect_process_samples(cpu_slot_count: int, engines: Iterable[Engine]) -> MetricSamples:
    samples: MetricSamples = {}
    writer = _SampleWriter(samples)
    writer.write_value("workers", 1)
    writer.write_value("run_slots", cpu_slot_count)
    for engine in engines:
        if memory := engine.get_memory_usage():
            for state in ("allocated", "reserved", "total"):
                byte_count = getattr(memory, f"{state}_bytes")
                writer.write_value("device_memory_bytes", byte_count, device=str(engine.device), state=state)
    writer, process = _SampleWriter(samples, "process_"), psutil.Process()
    with process.oneshot():
        writer.write_value("resident_memory_bytes", process.memory_info().rss)
        writer.write_value("cpu_seconds", sum(process.cpu_times()[:2]))
        writer.write_value("open_fds", process.num_fds())
        writer.write_value("threads", process.num_threads())
    return samples


def _write_request_counts(writer: _SampleWriter, metrics: ModelMetrics) -> None:
    for (api, code), count in metrics.request_counts.items():
        writer.write_value("requests", count, api=api, code=code)


def _write_version_metrics(writer: _SampleWriter, model: ModelVersion) -> None:
    metrics = model.metrics
    writer.write_histogram("request_duration_seconds", metrics.request_durations)
    writer.write_histogram("queue_duration_seconds", metrics.queue_durations)
    writer.write_histogram("batch_size", metrics.batch_sizes)
    for stage, histogram in metrics.stage_durations.items():
        writer.write_histogram("stage_duration_seconds", histogram, stage=stage)
    writer.write_value("requests_in_flight", sum(handle.reference_count for handle in model.open_handles))
    for result, count in metrics.load_counts.items():
        writer.write_value("model_loads", count, result=result)
    writer.write_value("model_load_failing", int(bool(model.load_error)))


def _write_runtime_metrics(writer: _SampleWriter, model: ModelVersion) -> None:
    if model.handle is None:
        return
    served_models = model.handle.servable.models
    writer.write_value("model_info", 1, **runtime_stats.get_model_labels(served_models))
    writer.write_value("model_load_duration_seconds", model.metrics.load_seconds)
    for name, rewrite_count, seconds in runtime_stats.sum_pass_reports(served_models):
        writer.write_value("pass_rewrites", rewrite_count, **{"pass": name})
        writer.write_value("pass_duration_seconds", seconds, **{"pass": name})
    for stage, count in runtime_stats.sum_op_counts(served_models).items():
        writer.write_value("program_ops", count, stage=stage)
    writer.write_series(runtime_stats.read_runtime_gauges(served_models))
    counters = model.metrics.closed_servable_counters.copy()
    for handle in model.open_handles:
        counters.update(runtime_stats.read_runtime_counters(handle.servable.models))
    writer.write_series(counters)
