"""Paddle 2.6.2 and 3.3.1 as worker processes. Each starts on first use and restarts after a crash.

    def double_array(x):                              # paddle, nn, F and np are its only globals
        return (paddle.to_tensor(x) * 2).numpy()

    PADDLE3.run(double_array, array)                  # arguments and results are plain values and NumPy arrays
    PADDLE2.run("paddle.__version__")                 # source code; keyword arguments become its variables
    directory, result = PADDLE2.cached(export, 3)     # export(directory, 3) runs once; its files and result are cached
    PADDLE2.infer(model_directory, feeds)             # Paddle Inference with oneDNN and the optimiser off

A function of a module in `in_paddle/` may also be passed by name, as "module:function".
"""

import hashlib
import io
import pickle
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from oarlock_client import LoDTensor
from tests.oracle.workers import IN_PADDLE_DIRECTORY, PICKLE_PROTOCOL, WorkerError, WorkerProcess, serialise_code
from tests.support.data import CACHE_DIRECTORY, REPOSITORY

WORKER_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "GLOG_minloglevel": "2",
}


class PaddleError(Exception):
    """Paddle raised an error or crashed."""


class PaddleWorker:
    def __init__(self, environment):
        self.environment = REPOSITORY / ".venvs" / environment
        self._worker = WorkerProcess(self.environment / "bin" / "python", WORKER_VARIABLES)

    @property
    def version(self):
        """Skips the test if this Paddle is not installed."""
        for metadata_directory in self.environment.glob("lib/*/site-packages/paddlepaddle-*.dist-info"):
            return metadata_directory.stem.removeprefix("paddlepaddle-")
        pytest.skip(f"Paddle is not installed in {self.environment}; `make test` installs it")

    def run(self, code, /, *args, **kwargs):
        version = self.version
        try:
            return self._worker.run(code, *args, **kwargs)
        except WorkerError as error:
            raise PaddleError(f"Paddle {version}: {error}") from None

    def cached(self, code, /, *args, **kwargs):
        """Call `code(directory, *args, **kwargs)` unless an identical call is cached. Returns (directory, result)."""
        kind, text = serialise_code(code)
        module_hash = _hash_module(text.partition(":")[0]) if kind == "name" else None
        entry_directory = CACHE_DIRECTORY / "oracle" / hash_values(self.version, text, module_hash, args, kwargs)
        if not entry_directory.exists():
            entry_directory.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=entry_directory.parent) as temporary_directory:
                partial_directory = Path(temporary_directory, "partial")
                partial_directory.mkdir()
                result = self.run(code, partial_directory, *args, **kwargs)
                (partial_directory / ".result").write_bytes(pickle.dumps(result))
                try:
                    partial_directory.rename(entry_directory)
                except OSError:
                    if not entry_directory.exists():  # otherwise another test process created the entry first
                        raise
        return entry_directory, pickle.loads((entry_directory / ".result").read_bytes())

    def infer(self, model_directory, feeds):
        """Paddle Inference's outputs, by name, in column order."""
        file_stats = [
            (path.name, path.stat().st_size, path.stat().st_mtime) for path in sorted(Path(model_directory).iterdir())
        ]
        plain_feeds = {name: (np.asarray(value), getattr(value, "lod", [])) for name, value in feeds.items()}
        _, outputs = self.cached("predictor:run_inference", str(model_directory), plain_feeds, file_stats)
        return {name: as_tensor(*output) for name, output in outputs.items()}


def as_tensor(data, lod):
    return LoDTensor.unchecked(data, [list(level) for level in lod]) if len(lod) else data


def hash_values(*values):
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, PICKLE_PROTOCOL)
    pickler.fast = True  # no memo, so equal values give equal bytes whether or not they are one object
    pickler.dump(values)
    return hashlib.sha256(buffer.getbuffer()).hexdigest()[:24]


@cache
def _hash_module(module):
    return hash_values((IN_PADDLE_DIRECTORY / f"{module}.py").read_bytes())


PADDLE2, PADDLE3 = PaddleWorker("paddle2"), PaddleWorker("paddle3")
PADDLES = {"legacy": PADDLE2, "pir": PADDLE3}
