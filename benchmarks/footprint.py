"""A server of the three OCR models: the time from launch to its first responses, and its memory under load."""

import contextlib
import tempfile
import time

from benchmarks.candidates import CLIENT_COUNT, CORE_COUNT, OARLOCK, TRITON, make_kserve_candidate
from benchmarks.servers import OarlockServer, TritonServer
from benchmarks.suite import OCR_MODELS, SUITE
from tests.support.answers import assert_same_answers

BURST_SIZE = 2 * CLIENT_COUNT  # requests; each model receives two bursts
OARLOCK_RESTARTED = "Oarlock, restarted"


def measure_footprint(round_count):
    """{"start" or "memory": {product: [seconds or bytes in each round]}}. Triton runs one instance per model."""
    workloads = [workload for workload in SUITE if workload.name in OCR_MODELS]
    request_sets = [workload.make_requests("large") for workload in workloads]
    results = {"start": {}, "memory": {}}
    for _ in range(round_count):
        with tempfile.TemporaryDirectory() as cache_directory:
            for product in (OARLOCK, TRITON, OARLOCK_RESTARTED):
                seconds, peak_bytes = _measure_server(product, workloads, request_sets, cache_directory)
                results["start"].setdefault(product, []).append(seconds)
                results["memory"].setdefault(product, []).append(peak_bytes)
    return results


def _measure_server(product, workloads, request_sets, cache_directory):
    with contextlib.ExitStack() as exit_stack:
        if product == TRITON:
            server = TritonServer(workloads, 1, CORE_COUNT, batching=False)
        else:
            server = OarlockServer(workloads, cache_directory)
        exit_stack.callback(server.stop)
        server.wait_until_ready()
        seconds = time.perf_counter() - server.start_time
        candidates = [make_kserve_candidate(workload, server, "grpc") for workload in workloads]
        for candidate in candidates:
            exit_stack.callback(candidate.unload_runner)
        exit_stack.enter_context(candidates[0].resume_processes())  # the candidates share their processes
        for candidate, request_set in zip(candidates, request_sets, strict=True):
            candidate.load_runner()
            candidate.set_requests(request_set)
            seconds += candidate.time_requests(0, 1, 1)
        peak_bytes = 0
        for candidate, request_set, workload in [*zip(candidates, request_sets, workloads, strict=True)] * 2:
            candidate.time_requests(0, BURST_SIZE, CLIENT_COUNT)
            assert_same_answers(candidate.run_request(0), workload.compute_expected_outputs(request_set.make_feeds(0)))
            # Proportional set size counts a library that Triton's processes share only once.
            peak_bytes = max(peak_bytes, sum(process.memory_full_info().pss for process in server.list_processes()))
        return seconds, peak_bytes
