import re
from types import SimpleNamespace

import numpy as np

import oarlock
from oarlock.engines import get_reference_engine
from oarlock.engines.base import DeviceMemory
from oarlock.program import Device
from oarlock.serving.metrics.aggregation import WorkerMetricsAggregator, combine_totals
from oarlock.serving.metrics.collector import collect_process_samples
from oarlock.serving.metrics.families import FAMILIES
from oarlock.serving.metrics.model_metrics import RequestTotals
from tests.support import tiny_models
from tests.support.data import REPOSITORY
from tests.support.gated import gated_server

ROWS = np.ones((3, 4), "float32")


def test_metrics_match_runtime_stats_and_survive_reload(tmp_path):
    model_directory = tiny_models.save(tiny_models.affine(), tmp_path / "m", "op_by_op: true")
    with oarlock.load(model_directory, op_by_op=True) as model:
        model.run({"x": ROWS})
        expected, reports = model.stats.snapshot(), model.pass_reports
    with gated_server(tmp_path, model_control=True) as server:
        for run_count in (1, 2):
            server.client.run("m", {"x": ROWS})
            freed_bytes = server.metric("oarlock_gc_freed_bytes_total", model="m", device="cpu")
            assert freed_bytes == run_count * expected.gc_freed_bytes > 0
            assert server.metric("oarlock_run_peak_bytes", device="cpu") == expected.run_peak_bytes
            assert server.metric("oarlock_engine_runs_total") == run_count * sum(expected.engine_runs.values()) > 0
            assert server.metric("oarlock_transforms_total", kind="device") == 0
            assert server.metric("oarlock_scopes_dropped_total") == run_count
            assert server.metric("oarlock_requests_total", api="grpc", code="OK", version="1") == run_count
            assert server.metric("oarlock_batch_size_sum") == 3 * run_count
            assert server.metric("oarlock_batch_size_bucket", le="2.0") == 0
            assert server.metric("oarlock_batch_size_bucket", le="4.0") == run_count
            assert server.metric("oarlock_model_loads_total", result="success") == run_count
            server.service.load_model("m")
        samples = [sample for sample in server.metrics() if sample.name == "oarlock_pass_rewrites"]
        assert {sample.labels["pass"]: sample.value for sample in samples} == {
            report.name: report.rewrites for report in reports
        }


def test_engine_runs_name_the_engine_that_computed_the_outputs(tmp_path):
    """oneDNN does not support empty tensors, so the second request runs on ONNX Runtime."""
    with gated_server(tiny_models.save(tiny_models.mlp(), tmp_path / "m"), engine="onednn") as server:
        for row_count in (1, 0):
            server.client.run("m", {"x": np.ones((row_count, 256), "float32")})
        for engine in ("onednn", "onnxruntime"):
            assert server.metric("oarlock_engine_runs_total", model="m", engine=engine) == 1


def test_no_label_comes_from_a_request(tmp_path):
    with gated_server(tiny_models.save(tiny_models.affine(), tmp_path / "m")) as server:
        for path in ("invented", "m/versions/invented"):
            server.http.post(f"/v2/models/{path}/infer")
        assert server.metric("oarlock_requests_total", model="", code="NOT_FOUND") == 2
        assert "invented" not in server.http.get("/metrics").text


def test_workers_are_summed_and_counts_of_dead_worker_remain():
    labels = (("model", "m"), ("version", "1"))
    requests, in_flight, ops = [
        (f"oarlock_{name}", "", labels) for name in ("requests", "requests_in_flight", "program_ops")
    ]
    aggregator, samples = WorkerMetricsAggregator(), {requests: 5, in_flight: 1, ops: 9}
    assert aggregator.combine_samples({0: samples, 1: samples}, {0, 1}) == {requests: 10, in_flight: 2, ops: 9}
    assert aggregator.combine_samples({1: samples}, {1, 2}) == {requests: 10, in_flight: 1, ops: 9}
    assert aggregator.combine_samples({1: {}, 2: {}}, {1, 2}) == {}


def test_request_totals_are_summed_except_time_of_last_request():
    totals = [{("m", "1"): RequestTotals(*[1] * 8, last_request_at=time)} for time in (7, 5)]
    assert combine_totals(totals) == {("m", "1"): RequestTotals(*[2] * 8, last_request_at=7)}


def test_total_device_memory_is_not_summed_over_workers_that_share_a_gpu():
    def collect_worker_samples(ordinal):
        gpu_engine = SimpleNamespace(device=Device("cuda", ordinal), get_memory_usage=lambda: DeviceMemory(1, 3, 80))
        return collect_process_samples(1, [get_reference_engine(), gpu_engine])

    samples_by_worker = dict(enumerate(map(collect_worker_samples, (0, 1, 0))))
    combined = WorkerMetricsAggregator().combine_samples(samples_by_worker, samples_by_worker)
    memory = {
        "/".join(dict(labels).values()): value
        for (family, _, labels), value in combined.items()
        if family == "oarlock_device_memory_bytes"
    }
    assert memory == {
        "cuda:0/allocated": 2,
        "cuda:0/reserved": 6,
        "cuda:0/total": 80,
        "cuda:1/allocated": 1,
        "cuda:1/reserved": 3,
        "cuda:1/total": 80,
    }


def test_every_series_is_in_the_manual():
    documented = re.findall(r"^\| `(\w+?)(?:_total)?`", (REPOSITORY / "docs/metrics.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(FAMILIES)
