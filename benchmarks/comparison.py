"""One comparison: warm up and validate each candidate, then time each product's fastest in alternating rounds."""

import statistics
import time
from dataclasses import dataclass

import numpy as np

from benchmarks.candidates import CLIENT_COUNT, OARLOCK, OARLOCK_NATIVE_CLIENT, PADDLE_ENVIRONMENTS
from benchmarks.results import CANNOT_RUN, INCORRECT_OUTPUT
from benchmarks.servers import ServerStartError
from tests.oracle.workers import WorkerError
from tests.support.answers import in_order
from tests.support.models import assert_same_result

SHORT_REQUEST_SECONDS = 0.001  # below this, one thread may be faster than several
CONVERGENCE_RATIO = 0.95  # warm-up stops when a window takes more than this fraction of the previous best time
MAX_WARMUP_WINDOW_COUNT = 6
MIN_RANDOM_REQUEST_COUNT = 4  # per round, for random shapes

MIN_AUTOTUNE_REQUEST_COUNT = 5  # before Oarlock treats a shape as recurring
MIN_AUTOTUNE_SECONDS = 0.8
POST_COMPILE_SECONDS = 0.6  # of further requests after each background compilation
AUTOTUNE_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class TimeBudget:
    seconds: float  # of timing, for each candidate in each comparison
    round_count: int

    @property
    def round_seconds(self):
        return self.seconds / self.round_count


class Comparison:
    """Compares candidates on one request set. With random shapes, a request used for warm-up is never timed."""

    def __init__(self, workload, request_set, budget, log_failure):
        self.workload, self.request_set, self.budget, self.log_failure = workload, request_set, budget, log_failure
        self.is_random = len(request_set.requests) > 1
        self.expected_outputs = in_order(workload.compute_expected_outputs(request_set.make_feeds(0)))
        self._next_index = 1
        self._autotuned = set()  # of (server, client_count)

    def time_candidates(self, candidates, client_count=1):
        """Returns {product: {"seconds": [per request, in each round], "arrangement": ...} or {"failure": ...}}."""
        fastest, results = {}, {}  # fastest is {product: (seconds, candidate)}
        for candidate in candidates:
            if self.is_random and candidate.product == OARLOCK_NATIVE_CLIENT:
                continue  # it shares Oarlock's server, which would then receive each shape twice
            best_seconds, _ = fastest.get(candidate.product, (None, None))
            if candidate.is_secondary and best_seconds is not None and best_seconds > SHORT_REQUEST_SECONDS:
                continue
            was_loaded = candidate.is_loaded
            outcome = self._prepare_candidate(candidate, client_count)
            if outcome == INCORRECT_OUTPUT and was_loaded and candidate.product in PADDLE_ENVIRONMENTS:
                candidate.unload_runner()  # Paddle's oneDNN cache from one shape can corrupt the output for the next
                outcome = self._prepare_candidate(candidate, client_count)
            if isinstance(outcome, str):
                results.setdefault(candidate.product, {"failure": outcome})
            elif best_seconds is None or outcome < best_seconds:
                fastest[candidate.product] = outcome, candidate
        self._next_index += CLIENT_COUNT
        for product, (_, candidate) in fastest.items():
            results[product] = {"seconds": [], "arrangement": candidate.configuration}
        self._run_rounds(list(fastest.values()), client_count, results)
        return results

    def _prepare_candidate(self, candidate, client_count):
        """Load, warm up and validate. Returns the seconds per request, or CANNOT_RUN or INCORRECT_OUTPUT."""
        if candidate.failure:
            return candidate.failure
        try:
            with candidate.resume_processes():
                candidate.load_runner()
                candidate.set_requests(self.request_set)
                seconds = self._warm_up(candidate, client_count)
                self._validate_outputs(candidate)
        except (WorkerError, ServerStartError) as error:
            self.log_failure(candidate, CANNOT_RUN, error)
            if not candidate.is_loaded:
                candidate.failure = CANNOT_RUN
            candidate.is_loaded &= candidate.worker.process is not None
            return CANNOT_RUN
        except AssertionError as error:
            self.log_failure(candidate, INCORRECT_OUTPUT, error)
            return INCORRECT_OUTPUT
        return seconds

    def _warm_up(self, candidate, client_count):
        if self.is_random:
            candidate.time_requests(0, 1, 1)
            return candidate.time_requests(self._next_index, max(client_count, MIN_RANDOM_REQUEST_COUNT), client_count)
        candidate.time_requests(0, client_count, client_count)
        best_seconds = candidate.time_requests(0, 1, 1)
        if candidate.product == OARLOCK and (candidate.server, client_count) not in self._autotuned:
            self._autotuned.add((candidate.server, client_count))
            run_until_autotuned(candidate, self._get_request_count(best_seconds, client_count), client_count)
        for window_index in range(MAX_WARMUP_WINDOW_COUNT):
            request_count = self._get_request_count(best_seconds, client_count, round_fraction=0.5)
            seconds = candidate.time_requests(0, request_count, client_count)
            if (window_index or seconds > self.budget.round_seconds) and seconds > CONVERGENCE_RATIO * best_seconds:
                break
            best_seconds = seconds
        return min(best_seconds, seconds)

    def _validate_outputs(self, candidate):
        actual, expected = in_order(candidate.run_request(0)), list(map(np.asarray, self.expected_outputs))
        if not candidate.is_oarlock:  # converters may widen an integer output's dtype
            actual = [output.astype(reference.dtype) for output, reference in zip(actual, expected, strict=False)]
        assert_same_result(self.workload.name, self.request_set.make_feeds(0), actual, expected)

    def _run_rounds(self, timed_candidates, client_count, results):
        """`timed_candidates` holds (seconds per request in the warm-up, candidate)."""
        mean_seconds = statistics.fmean([seconds for seconds, _ in timed_candidates] or [1])
        for _ in range(self.budget.round_count):
            for seconds, candidate in list(timed_candidates):
                # With random shapes, every candidate receives identical requests.
                request_count = self._get_request_count(mean_seconds if self.is_random else seconds, client_count)
                try:
                    with candidate.resume_processes():
                        if not self.is_random and seconds < self.budget.round_seconds / 4:
                            candidate.time_requests(0, client_count, client_count)  # refills the CPU's caches
                        measured_seconds = candidate.time_requests(self._next_index, request_count, client_count)
                    results[candidate.product]["seconds"].append(measured_seconds)
                except WorkerError as error:
                    self.log_failure(candidate, CANNOT_RUN, error)
                    candidate.is_loaded &= candidate.worker.process is not None
                    results[candidate.product] = {"failure": CANNOT_RUN}
                    timed_candidates.remove((seconds, candidate))
            self._next_index += self._get_request_count(mean_seconds, client_count)
            timed_candidates.reverse()

    def _get_request_count(self, request_seconds, client_count, round_fraction=1.0):
        min_count = max(client_count, MIN_RANDOM_REQUEST_COUNT if self.is_random else 1)
        return max(round(round_fraction * self.budget.round_seconds / request_seconds), min_count)


def run_until_autotuned(candidate, burst_size, client_count):
    """Oarlock compiles a shape's variant in the background once its runs have taken a multiple of the compile time."""
    remaining_seconds, sent_count = max(1.5 * candidate.load_seconds, MIN_AUTOTUNE_SECONDS), 0
    deadline = time.monotonic() + AUTOTUNE_TIMEOUT_SECONDS
    while (remaining_seconds > 0 or sent_count < MIN_AUTOTUNE_REQUEST_COUNT) and time.monotonic() < deadline:
        remaining_seconds -= burst_size * candidate.time_requests(0, burst_size, client_count)
        sent_count += burst_size
        busy_poll_count = 0
        while _is_busy(candidate.list_processes()) and time.monotonic() < deadline:
            busy_poll_count += 1
        if busy_poll_count > 2:  # longer than a thread pool spins, so a compilation; another region's may follow
            remaining_seconds = POST_COMPILE_SECONDS


def _is_busy(processes):
    start_cpu_seconds = _sum_cpu_seconds(processes)
    time.sleep(0.03)
    return _sum_cpu_seconds(processes) - start_cpu_seconds > 0.015


def _sum_cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())
