import os
import sys
import threading

import pytest

from oarlock.process.cpu_scheduling import SCHED_BATCH, ThreadPolicy, ThreadPolicySwitcher, choose_thread_policy


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has SCHED_BATCH")
def test_every_thread_has_sched_batch_only_during_overload():
    switcher, is_finished, policies = ThreadPolicySwitcher(), threading.Event(), []
    other_thread = threading.Thread(target=is_finished.wait)
    other_thread.start()
    for total_failure_count in (3, 100, 200, 201):
        switcher.update_policy(total_failure_count, [0.05])
        policies.append(os.sched_getscheduler(other_thread.native_id))
    is_finished.set()
    assert policies == [os.SCHED_OTHER, os.SCHED_BATCH, os.SCHED_BATCH, os.SCHED_OTHER]


@pytest.mark.parametrize(
    ("failure_count", "run_seconds", "expected"),
    [
        (100, [0.05], ThreadPolicy(SCHED_BATCH, 0.012)),
        (100, [0.05, 0.001], ThreadPolicy()),
        (900, [0.05, 0.001], ThreadPolicy(SCHED_BATCH)),
    ],
)
def test_slices_are_long_only_while_no_fast_model_is_in_use(failure_count, run_seconds, expected):
    assert choose_thread_policy(failure_count, run_seconds) == expected
