"""The worker processes in which Oarlock and its peers run."""

import sys
from pathlib import Path

from benchmarks.environments import ensure_python
from tests.oracle.workers import WorkerProcess
from tests.support.data import CACHE_DIRECTORY

IN_WORKER_DIRECTORY = Path(__file__).with_name("in_worker")
COMPILE_CACHE_DIRECTORY = CACHE_DIRECTORY / "benchmarks" / "oarlock"
WORKER_VARIABLES = {
    "PYTHONPATH": str(IN_WORKER_DIRECTORY),
    "CI": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "GLOG_minloglevel": "2",
}

_workers = {}


def worker(environment, role=""):
    """The long-lived process for `role` in a peer's `environment`, or in this environment if that is None."""
    if (environment, role) not in _workers:
        python = ensure_python(environment) if environment else sys.executable
        variables = WORKER_VARIABLES | {"OARLOCK_CACHE_DIR": str(COMPILE_CACHE_DIRECTORY)}
        _workers[environment, role] = WorkerProcess(python, variables, timeout_seconds=30)
    return _workers[environment, role]
