"""Slots, queue limits and memory limits, with real threads and a manual clock."""

import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from oarlock.serving.request_context import RequestContext
from oarlock.serving.scheduler.job import FunctionJob
from oarlock.serving.scheduler.scheduler import Scheduler
from oarlock.serving.scheduler.state import QueueSize
from oarlock_client import CancelledError, DeadlineExceededError, OarlockError, ResourceExhaustedError
from tests.support.gated import ManualClock
from tests.support.server import TIMEOUT_SECONDS, wait_until


class GatedScheduler:
    """Its jobs run until the test finishes them."""

    def __init__(self, executor, slot_count=1, max_queued_requests=4):
        self.clock, self._executor = ManualClock(), executor
        self.scheduler = Scheduler(slot_count, 1000, QueueSize(max_queued_requests, 1000), self.clock)
        self.started, self.gates, self.single_threaded = [], {}, {}

    def create_queue(self, device_name="cpu", slot_count=2, max_run_bytes=5000):
        return self.scheduler.create_queue(device_name, slot_count, max_run_bytes)

    def submit_job(self, queue, name, input_bytes=1, run_bytes=0, **context_options):
        """Returns once the job is running, waiting or rejected."""

        def run(deadline, single_threaded):
            self.single_threaded[name] = single_threaded
            self.started.append(name)
            gate.wait(TIMEOUT_SECONDS)

        gate = self.gates[name] = threading.Event()
        job = FunctionJob(RequestContext("test", self.clock, **context_options), run, input_bytes, run_bytes)
        future = self._executor.submit(self.scheduler.run_job, queue, job)

        def is_waiting():  # with the lock held, a job that is about to be rejected is never seen in the queue
            with self.scheduler._lock:
                return job in queue.waiting_jobs

        wait_until(lambda: name in self.started or is_waiting() or future.done())
        return future

    def finish_job(self, name):
        """Returns the name of the job that starts next."""
        started_count = len(self.started)
        self.gates[name].set()
        return wait_until(lambda: self.started[started_count:])[0]


@pytest.fixture
def create_scheduler():
    schedulers = []
    with ThreadPoolExecutor(32) as executor:
        yield lambda **limits: schedulers.append(GatedScheduler(executor, **limits)) or schedulers[-1]
        for gate in schedulers[0].gates.values():
            gate.set()


def test_idle_scheduler_runs_job_on_calling_thread():
    scheduler = Scheduler(1, 1, QueueSize(0))
    job = FunctionJob(RequestContext("test", time.monotonic), lambda *_: threading.current_thread(), 1, 0)
    assert scheduler.run_job(scheduler.create_queue("cpu", 1, 1), job) is threading.current_thread()


def test_jobs_wait_in_order_and_full_queue_rejects(create_scheduler):
    gated = create_scheduler(max_queued_requests=2)
    queue = gated.create_queue()
    futures = [gated.submit_job(queue, name) for name in "abcd"]
    with pytest.raises(ResourceExhaustedError, match="max_queued_requests is 2"):
        futures[3].result()
    assert [gated.finish_job("a"), gated.finish_job("b")] == ["b", "c"]


def test_queue_is_bounded_by_bytes(create_scheduler):
    gated = create_scheduler()
    queue = gated.create_queue()
    futures = [gated.submit_job(queue, name, size) for name, size in [("a", 5000), ("b", 600), ("c", 600), ("d", 400)]]
    with pytest.raises(ResourceExhaustedError, match="max_queued_bytes"):
        futures[2].result()
    assert queue.waiting_bytes == 1000


def test_full_queue_of_one_model_leaves_capacity_for_another(create_scheduler):
    gated = create_scheduler()
    full_queue, other_queue = gated.create_queue(), gated.create_queue()
    for index in range(8):
        gated.submit_job(full_queue, index)
    for name in "ab":
        gated.submit_job(other_queue, name)
    assert (gated.started, full_queue.waiting_count, other_queue.waiting_count) == ([0, "a"], 4, 1)


def test_model_with_least_virtual_time_runs_next(create_scheduler):
    gated = create_scheduler()
    queues = [gated.create_queue() for _ in range(4)]
    for queue, name in zip(queues, "abcd", strict=True):
        gated.submit_job(queue, name)
    assert gated.started == ["a", "b"]  # twice slot_count
    queues[2].virtual_time = 100
    gated.clock.advance(7)
    assert gated.finish_job("a") == "d"
    assert queues[0].virtual_time == queues[0].times.run_seconds == 7


def test_expired_or_disconnected_job_leaves_queue_without_running(create_scheduler):
    gated, is_disconnected = create_scheduler(), threading.Event()
    queue = gated.create_queue()
    gated.submit_job(queue, "a")
    disconnected = gated.submit_job(queue, "disconnected", is_client_connected=lambda: not is_disconnected.is_set())
    expired = gated.submit_job(queue, "expired", timeout_seconds=5)
    gated.clock.advance(5)
    with pytest.raises(DeadlineExceededError):
        expired.result()
    is_disconnected.set()
    with pytest.raises(CancelledError):
        disconnected.result()
    assert (gated.started, queue.waiting_jobs) == (["a"], [])


def test_runs_share_memory_limit_and_large_job_is_not_overtaken(create_scheduler):
    gated = create_scheduler(slot_count=4)
    queue = gated.create_queue()
    with pytest.raises(ResourceExhaustedError, match="max_run_bytes"):
        gated.submit_job(queue, "too large", run_bytes=1001).result()
    for name, run_bytes in [("a", 600), ("b", 1000), ("c", 1)]:
        gated.submit_job(queue, name, run_bytes=run_bytes)
    assert (gated.finish_job("a"), gated.finish_job("b")) == ("b", "c")


def test_slots_are_counted_per_device(create_scheduler):
    gated = create_scheduler()
    for device_name in ("cpu", "cuda:0", "cuda:1"):
        queue = gated.create_queue(device_name)
        for index in range(3):
            gated.submit_job(queue, f"{device_name}/{index}")
    assert gated.started == ["cpu/0", "cuda:0/0", "cuda:0/1", "cuda:1/0", "cuda:1/1"]
    assert gated.finish_job("cuda:1/0") == "cuda:1/2"


def test_run_bytes_are_counted_per_device_and_shared_by_its_models(create_scheduler):
    gated = create_scheduler()
    cpu_queue, first_gpu_queue, second_gpu_queue = map(gated.create_queue, ("cpu", "cuda:0", "cuda:0"))
    with pytest.raises(ResourceExhaustedError, match="on cuda:0, but max_run_bytes"):
        gated.submit_job(first_gpu_queue, "too large", run_bytes=5001).result()
    gated.submit_job(first_gpu_queue, "first", run_bytes=4000)
    gated.submit_job(second_gpu_queue, "second", run_bytes=4000)
    gated.submit_job(cpu_queue, "cpu", run_bytes=1000)
    assert gated.started == ["first", "cpu"]
    assert gated.finish_job("first") == "second"


def test_run_is_single_threaded_once_other_cpu_runs_occupy_half_the_slots(create_scheduler):
    gated = create_scheduler(slot_count=4)
    for name in ("gpu a", "gpu b"):
        gated.submit_job(gated.create_queue("cuda:0"), name)
    for name in "abc":
        gated.submit_job(gated.create_queue(), name)
    assert [gated.single_threaded[name] for name in "abc"] == [False, False, True]


def test_random_concurrent_jobs_each_get_their_own_outcome_and_leave_no_state():
    clock = ManualClock()
    scheduler = Scheduler(2, 100, QueueSize(6, 50), clock)
    queues = [scheduler.create_queue("cpu", 0, 0) for _ in range(3)]
    running_seeds, running_counts = [], []

    class BatchableJob(FunctionJob):
        max_batch_row_count = 4

        def prepare_to_wait(self):
            self.batch_key = self.input_bytes % 2

        def run_batch(self, jobs, single_threaded):
            return [job.run(single_threaded) for job in jobs]

    def send_request(seed):
        def run(*_):
            running_seeds.append(seed)
            running_counts.append(len(running_seeds))
            time.sleep(0)  # yields the GIL
            clock.advance(0.0002)
            running_seeds.remove(seed)
            return seed if seed % 7 else 1 / 0

        rng = random.Random(seed)
        context = RequestContext("test", clock, rng.choice([0.001, math.inf]))
        job = BatchableJob(context, run, rng.randrange(10), rng.randrange(40))
        try:
            assert scheduler.run_job(rng.choice(queues), job) == seed
        except ZeroDivisionError:
            assert seed % 7 == 0
        except OarlockError as error:
            assert error.code in ("DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED")

    with ThreadPoolExecutor(12) as executor:
        list(executor.map(send_request, range(2000)))
    assert max(running_counts) <= 4
    assert [(queue.waiting_jobs, queue.waiting_bytes, queue.running_count) for queue in queues] == [([], 0, 0)] * 3
    assert (queues[0].device.running_count, queues[0].device.running_bytes) == (0, 0)
