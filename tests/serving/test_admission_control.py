"""Sequences of arrivals, on a manual clock and with no threads. The model has one slot, and a run takes 0.1 seconds."""

import math
import random

import pytest

from oarlock.serving.request_context import RequestContext
from oarlock.serving.scheduler.job import FunctionJob
from oarlock.serving.scheduler.scheduler import Scheduler
from oarlock.serving.scheduler.state import QueueSize, RunTimes
from oarlock_client import CancelledError, DeadlineExceededError, ResourceExhaustedError
from tests.support.gated import ManualClock


class Simulation:
    def __init__(self):
        self.clock = ManualClock()
        self.scheduler = Scheduler(1, 1 << 30, QueueSize(16, 1 << 30), self.clock)
        self.queue = self.create_busy_queue()
        self.admissions = {}  # by context: None, a future or a rejection

    def create_busy_queue(self):
        queue = self.scheduler.create_queue("cpu", 0, 0)
        queue.running_count, queue.times = 1, RunTimes(0.1, 0.1, last_started_at=self.clock())
        return queue

    def send_request(self, timeout_seconds=math.inf, queue=None, connection_id=None):
        """With a `connection_id`, the request's model is unknown."""
        get_connection_id = connection_id and (lambda: connection_id)
        context = RequestContext("test", self.clock, timeout_seconds, get_connection_id=get_connection_id)
        try:
            model_queue = None if connection_id else queue or self.queue
            self.admissions[context] = self.scheduler.admit_request(context, model_queue)
        except ResourceExhaustedError as rejection:
            self.admissions[context] = rejection
        return context

    def finish_reading(self, context):
        """The request's deadline is made to pass, so that `run_job` records the read and then returns."""
        deadline, context.deadline = context.deadline, self.clock()
        with pytest.raises(DeadlineExceededError):
            self.scheduler.run_job(self.queue, FunctionJob(context, None, 1, 0))
        context.deadline = deadline

    def finish_request(self, context, error=None):
        self.scheduler.finish_request(context, self.queue, error, self.clock())

    def set_waiting_count(self, waiting_count):
        self.queue.waiting_jobs = [FunctionJob(None, None, 1, 0)] * waiting_count
        self.scheduler.admit_deferred_requests()

    def disconnect_clients(self, client_count=4, connection_id=None):
        for _ in range(client_count):
            context = RequestContext("test", self.clock, get_connection_id=connection_id and (lambda: connection_id))
            self.finish_request(context, CancelledError())

    def get_state(self, context):
        admission = self.admissions[context]
        if admission is None or isinstance(admission, ResourceExhaustedError):
            return "rejected" if admission else "admitted"
        return "deferred" if not admission.done() else "rejected" if admission.result() else "admitted"

    def get_states(self, contexts):
        return [self.get_state(context) for context in contexts]


@pytest.fixture
def simulation():
    return Simulation()


def test_request_with_most_time_left_is_admitted_when_queue_drains(simulation):
    simulation.set_waiting_count(8)
    contexts = [simulation.send_request(seconds) for seconds in (0.2, 0.3, 0.1)]
    simulation.set_waiting_count(0)
    assert simulation.get_states(contexts) == ["deferred", "admitted", "deferred"]


def test_requests_being_read_count_as_ahead_until_they_stall(simulation):
    assert simulation.get_states(simulation.send_request(0.2) for _ in range(2)) == ["admitted", "deferred"]
    simulation.clock.advance(0.15)
    assert simulation.get_state(simulation.send_request(0.1)) == "admitted"


def test_burst_without_deadlines_is_read_a_few_at_a_time_and_in_order(simulation):
    contexts = [simulation.send_request() for _ in range(8)]
    assert simulation.get_states(contexts) == ["admitted"] * 4 + ["deferred"] * 4
    simulation.finish_reading(contexts[0])
    contexts.append(simulation.send_request())
    simulation.finish_request(contexts[0])
    assert simulation.get_states(contexts) == ["admitted"] * 5 + ["deferred"] * 4


def test_during_abandonment_newest_is_admitted_first_and_oldest_is_rejected(simulation):
    simulation.set_waiting_count(1)
    simulation.disconnect_clients()
    contexts = [simulation.send_request() for _ in range(15)]
    simulation.set_waiting_count(0)
    simulation.finish_request(contexts[0])
    assert simulation.get_states(contexts) == ["admitted"] + ["deferred"] * 13 + ["admitted"]
    contexts += [simulation.send_request() for _ in range(4)]
    assert [index for index, state in enumerate(simulation.get_states(contexts)) if state == "rejected"] == [1]


def test_abandonment_starts_at_four_disconnects_and_ends_after_one_window(simulation):
    simulation.set_waiting_count(2)
    simulation.disconnect_clients(3)
    assert simulation.get_state(simulation.send_request()) == "admitted"
    simulation.disconnect_clients(1)
    context = simulation.send_request()
    assert simulation.get_state(context) == "deferred"
    simulation.clock.advance(1.1)
    simulation.set_waiting_count(2)
    assert simulation.get_state(context) == "admitted"
    assert not simulation.scheduler.is_overloaded()


def test_slow_reads_are_started_early_enough_to_keep_slot_busy(simulation):
    for _ in range(9):
        context = simulation.send_request()
        simulation.clock.advance(0.35)
        simulation.finish_reading(context)
    simulation.disconnect_clients()
    assert simulation.get_states(simulation.send_request() for _ in range(5)) == ["admitted"] * 4 + ["deferred"]


def test_very_slow_uploads_do_not_raise_stall_timeout_without_bound(simulation):
    for _ in range(9):
        context = simulation.send_request()
        simulation.clock.advance(60)
        simulation.finish_reading(context)
    simulation.queue.running_count = 0
    simulation.send_request()
    simulation.clock.advance(3)
    assert simulation.get_state(simulation.send_request(0.5)) == "admitted"


@pytest.mark.parametrize(("queue_count", "deferred_count"), [(1, 16), (2, 8)])
def test_deferred_requests_are_bounded_and_leave_capacity_for_another_model(simulation, queue_count, deferred_count):
    for queue in [simulation.create_busy_queue() for _ in range(queue_count)]:
        states = simulation.get_states(simulation.send_request(0.01, queue) for _ in range(18))
    assert states == ["admitted"] + ["deferred"] * deferred_count + ["rejected"] * (17 - deferred_count)


def test_only_connection_with_recent_failures_has_requests_deferred(simulation):
    def send_requests(connection_id):
        return [simulation.send_request(0.2, connection_id=connection_id) for _ in range(3)]

    simulation.disconnect_clients(1, connection_id="failing")
    assert simulation.get_states(send_requests("healthy")) == ["admitted"] * 3
    contexts = send_requests("failing")
    assert simulation.get_states(contexts) == ["admitted", "deferred", "deferred"]
    for context in contexts:
        simulation.finish_request(context)
    simulation.clock.advance(1.1)
    simulation.scheduler.admit_deferred_requests()
    assert simulation.get_states(send_requests("failing")) == ["admitted"] * 3


def test_connection_backlog_takes_no_capacity_from_model_queues(simulation):
    simulation.disconnect_clients(1, connection_id="failing")
    contexts = [simulation.send_request(0.01, connection_id="failing") for _ in range(68)]
    assert simulation.get_states(contexts) == ["admitted"] + ["rejected"] * 3 + ["deferred"] * 64
    assert simulation.get_states(simulation.send_request(0.01) for _ in range(17)) == ["admitted"] + ["deferred"] * 16


@pytest.mark.parametrize("seed", range(20))
def test_random_events_give_every_request_exactly_one_outcome(simulation, seed):
    rng, withdrawn, finished = random.Random(seed), set(), set()

    def finish_if_decided(context):
        if context not in finished and (context in withdrawn or simulation.get_state(context) != "deferred"):
            finished.add(context)
            simulation.finish_request(context)

    for _ in range(300):
        simulation.clock.advance(rng.expovariate(50))
        simulation.send_request(rng.choice([0.05, 0.3, 2, math.inf]), connection_id=rng.choice([None, "a"]))
        context, action = rng.choice(list(simulation.admissions)), rng.randrange(8)
        if action == 0:
            simulation.disconnect_clients(1, "a")
        elif action == 1:
            simulation.set_waiting_count(rng.randrange(6))
        elif action == 2 and simulation.scheduler.withdraw_request(context):
            withdrawn.add(context)
        else:
            finish_if_decided(context)
        assert len(simulation.queue.deferred_requests) <= 16
    simulation.queue.running_count = 0
    for _ in range(100):
        simulation.set_waiting_count(0)
        for context in simulation.admissions:
            finish_if_decided(context)
    assert {context for context in simulation.admissions if simulation.get_state(context) == "deferred"} == withdrawn
    assert not simulation.scheduler._pending_requests
