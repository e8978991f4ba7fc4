"""Remote calls to a Python process in another environment. It starts on first use and restarts after a crash."""

import atexit
import contextlib
import inspect
import os
import pickle
import re
import select
import subprocess
import tempfile
import textwrap
import threading
from pathlib import Path

IN_PADDLE_DIRECTORY = Path(__file__).with_name("in_paddle")
PICKLE_PROTOCOL = 4  # the newest in which NumPy 1 reads the arrays of NumPy 2


class WorkerError(Exception):
    """The call raised an error, or the process crashed."""


class WorkerProcess:
    def __init__(self, python, environment_variables, timeout_seconds=240):
        self.python, self.environment_variables, self.timeout_seconds = python, environment_variables, timeout_seconds
        self.process = None
        self._lock = threading.Lock()
        atexit.register(self.stop)

    def run(self, code, /, *args, **kwargs):
        request = pickle.dumps((*serialise_code(code), args, kwargs), PICKLE_PROTOCOL)
        with self._lock:
            if self.process is None:
                self._start_process()
            try:
                self.process.stdin.write(request)
                self.process.stdin.flush()
                if not select.select([self.process.stdout], [], [], self.timeout_seconds)[0]:
                    raise WorkerError(f"no response within timeout_seconds={self.timeout_seconds}")
                succeeded, result = pickle.load(self.process.stdout)
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                self._log.seek(0)
                succeeded, result = False, f"{self._log.read().decode(errors='replace')[-3000:]}\nthe process crashed"
                self.stop()
            except BaseException:
                self.stop()  # otherwise the next request would read this one's late response
                raise
        if not succeeded:
            raise WorkerError(result)
        return result

    def stop(self):
        process, self.process = self.process, None
        if process is not None:
            process.kill()
            with contextlib.suppress(BrokenPipeError), self._log, process:
                pass  # exiting the block closes the pipes and reaps the process

    def _start_process(self):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [self.python, IN_PADDLE_DIRECTORY / "worker.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | self.environment_variables,
        )


def serialise_code(code):
    """A function, a "module:function" name or plain source, as text that a worker can resolve."""
    if callable(code):
        return "function", textwrap.dedent(inspect.getsource(code))
    return ("name", code) if re.fullmatch(r"\w+:\w+", code) else ("source", textwrap.dedent(code))
