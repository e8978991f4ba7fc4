"""The Prometheus metric families, and their text format."""

from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from prometheus_client import Metric, generate_latest

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Labels: TypeAlias = tuple[tuple[str, str], ...]
SampleKey: TypeAlias = tuple[str, str, Labels]  # the family, the suffix and the labels
MetricSamples: TypeAlias = dict[SampleKey, float]


class MetricFamily(NamedTuple):
    type: str
    help: str
    is_summed: bool = True  # over workers; otherwise the maximum is reported


FAMILIES = {
    "oarlock_requests": MetricFamily("counter", "Finished requests, by API and gRPC status."),
    "oarlock_request_duration_seconds": MetricFamily("histogram", "Time from arrival until the response is encoded."),
    "oarlock_queue_duration_seconds": MetricFamily("histogram", "Time that the requests that ran waited for a slot."),
    "oarlock_requests_in_flight": MetricFamily("gauge", "Requests that are waiting or running."),
    "oarlock_requests_queued": MetricFamily("gauge", "Requests that are deferred or waiting for a slot."),
    "oarlock_batch_size": MetricFamily("histogram", "Rows in each run, after batching."),
    "oarlock_stage_duration_seconds": MetricFamily("histogram", "Time of a request in each stage of a pipeline."),
    "oarlock_engine_runs": MetricFamily("counter", "Region runs, by the engine that computed the outputs."),
    "oarlock_pass_rewrites": MetricFamily("gauge", "Rewrites that each pass made at load.", is_summed=False),
    "oarlock_pass_duration_seconds": MetricFamily("gauge", "Time that each pass took at load.", is_summed=False),
    "oarlock_program_ops": MetricFamily("gauge", "Ops in the program at each stage of loading.", is_summed=False),
    "oarlock_gc_freed_bytes": MetricFamily("counter", "Bytes that the executor released before the end of a run."),
    "oarlock_gc_freed_vars": MetricFamily("counter", "Values that the executor released before the end of a run."),
    "oarlock_run_peak_bytes": MetricFamily("gauge", "Peak bytes of the executor in the latest run.", is_summed=False),
    "oarlock_scopes_alive": MetricFamily("gauge", "Request scopes that exist now."),
    "oarlock_scopes_dropped": MetricFamily("counter", "Request scopes that were dropped."),
    "oarlock_context_cache": MetricFamily("counter", "Lookups of a prepared context, by result."),
    "oarlock_compile_cache_bytes": MetricFamily("gauge", "Bytes held by autotuned variants."),
    "oarlock_transforms": MetricFamily("counter", "Changes to a value's layout, dtype or device, by kind."),
    "oarlock_model_info": MetricFamily("gauge", "1 for each version that is being served.", is_summed=False),
    "oarlock_model_loads": MetricFamily("counter", "Load attempts, by result."),
    "oarlock_model_load_failing": MetricFamily("gauge", "1 while the latest files fail to load.", is_summed=False),
    "oarlock_model_load_duration_seconds": MetricFamily("gauge", "Time of the last successful load.", is_summed=False),
    "oarlock_workers": MetricFamily("gauge", "Serving processes that are up."),
    "oarlock_run_slots": MetricFamily("gauge", "Requests that may run at once on the CPU, one for each core in use."),
    "oarlock_device_memory_bytes": MetricFamily("gauge", "Allocated, reserved and total memory of each GPU in use."),
    "process_resident_memory_bytes": MetricFamily("gauge", "Resident memory of the serving processes."),
    "process_cpu_seconds": MetricFamily("counter", "CPU time of the serving processes."),
    "process_open_fds": MetricFamily("gauge", "Open file descriptors of the serving processes."),
    "process_threads": MetricFamily("gauge", "Threads of the serving processes."),
}


def render_samples(samples: MetricSamples) -> bytes:
    metrics = {name: Metric(name, family.help, family.type) for name, family in FAMILIES.items()}
    for (name, suffix, labels), value in samples.items():
        metrics[name].add_sample(name + suffix, dict(labels), value)
    registry: Any = SimpleNamespace(collect=lambda: [metric for metric in metrics.values() if metric.samples])
    return generate_latest(registry)
