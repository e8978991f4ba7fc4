"""The worker process's side of a `BenchmarkCandidate`: it holds the runners and times them."""

import gc
import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import runners


class RunnerPool:
    """A runner and a thread for each client."""

    def __init__(self, runner_class, arguments, client_count):
        self.runners = [getattr(runners, runner_class)(**arguments) for _ in range(client_count)]
        self.threads = ThreadPoolExecutor(client_count)
        self.source_arrays, self.requests = {}, []

    def prepare_requests(self, start, request_count):
        indexes = [index % len(self.requests) for index in range(start, start + request_count)]
        prepared = {index: self.runners[0].prepare_request(self._make_feeds(index)) for index in set(indexes)}
        return [prepared[index] for index in indexes]

    def _make_feeds(self, index):
        return {
            name: (self.source_arrays[name][(*map(slice, shape), ...)].copy(), lod)
            for name, (shape, lod) in self.requests[index].items()
        }


_pools = {}


def load_runner(candidate_id, runner_class, arguments, client_count):
    """Returns the load time in seconds."""
    start_time = time.perf_counter()
    _pools[candidate_id] = RunnerPool(runner_class, arguments, client_count)
    return time.perf_counter() - start_time


def unload_runner(candidate_id):
    _pools.pop(candidate_id).threads.shutdown()
    gc.collect()


def set_requests(candidate_id, source_arrays, requests):
    _pools[candidate_id].source_arrays, _pools[candidate_id].requests = source_arrays, requests


def run_request(candidate_id, index):
    pool = _pools[candidate_id]
    [request] = pool.prepare_requests(index, 1)
    return {name: np.array(value) for name, value in pool.runners[0].run(request).items()}


def time_requests(candidate_id, start, request_count, client_count):
    """Seconds per request: the median for one client and one shape, and otherwise the mean."""
    pool = _pools[candidate_id]
    requests = pool.prepare_requests(start, request_count)
    if client_count == 1:
        run, durations = pool.runners[0].run, []
        for request in requests:
            start_time = time.perf_counter()
            run(request)
            durations.append(time.perf_counter() - start_time)
        return statistics.median(durations) if len(pool.requests) == 1 else statistics.fmean(durations)

    indexes = itertools.count()

    def send_requests(runner):
        while (index := next(indexes)) < request_count:
            runner.run(requests[index])

    start_time = time.perf_counter()
    list(pool.threads.map(send_requests, pool.runners[:client_count]))
    return (time.perf_counter() - start_time) / request_count
