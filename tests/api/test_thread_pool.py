import threading

import pytest

from oarlock.api.thread_pool import RequestThreadPool
from tests.support.server import TIMEOUT_SECONDS, wait_until


def test_blocked_tasks_do_not_delay_others():
    pool, barrier = RequestThreadPool(0, "test"), threading.Barrier(40)
    futures = [pool.submit(barrier.wait, TIMEOUT_SECONDS) for _ in range(barrier.parties)]
    assert sorted(future.result() for future in futures) == list(range(barrier.parties))


def test_three_tasks_are_active_at_once_unless_marked_blocked():
    pool = RequestThreadPool(0, "test", max_active_seconds=3600)
    started, can_block, can_finish = [], threading.Event(), threading.Event()

    def run_task():
        started.append(1)
        can_block.wait(TIMEOUT_SECONDS)
        pool.mark_thread_blocked()
        can_finish.wait(TIMEOUT_SECONDS)

    futures = [pool.submit(run_task) for _ in range(10)]
    wait_until(lambda: len(started) >= 3)
    assert sum(future.running() for future in futures) == 3
    can_block.set()
    wait_until(lambda: len(started) == 10)
    can_finish.set()


def test_idle_threads_exit_and_pool_remains_usable():
    pool = RequestThreadPool(0, "test", idle_timeout_seconds=0.001)
    for _ in range(100):
        thread = pool.submit(threading.current_thread).result()
        thread.join(TIMEOUT_SECONDS)
        assert not thread.is_alive()
    with pytest.raises(ZeroDivisionError):
        pool.submit(divmod, 1, 0).result()
