"""A job's partial results, in a directory beside its output, from which it resumes after an interruption.

Results are appended in input order. A checkpoint file, replaced only after they are synced to disk, records their
valid length, and the next start truncates them to it.
"""

import fcntl
import json
import os
import time
from pathlib import Path
from typing import NamedTuple, Self

from oarlock.datasets.sinks import Sink
from oarlock.system.atomic_files import write_atomically
from oarlock_client.errors import InvalidArgumentError, UnavailableError

_CHECKPOINT_INTERVAL_SECONDS = 1.0
_RESULTS_NAME, _CHECKPOINT_NAME, _TEMPORARY_CHECKPOINT_NAME = "results", "state.json", "state.draft"
_FIELD_BY_JSON_KEY = {
    "job": "job_id",
    "size": "valid_bytes",
    "done": "next_row",
    "rows": "row_count",
    "failed": "failed_count",
    "first_error": "first_error",
}


class EncodedChunk(NamedTuple):
    """The results of input rows [start, stop)."""

    start: int
    stop: int
    row_count: int
    failed_count: int
    first_error: str | None
    content: bytes


class Checkpoint(NamedTuple):
    job_id: str
    valid_bytes: int = 0  # of the results file
    next_row: int = 0  # of the input
    row_count: int = 0  # of the output
    failed_count: int = 0
    first_error: str | None = None


class Journal:
    def __init__(self, output_path: Path, job_id: str, sink: Sink) -> None:
        self._output_path, self._sink = output_path, sink
        self._directory = output_path.with_name(f"{output_path.name}.partial")
        self.checkpoint = Checkpoint(job_id)
        self._last_save_time = time.monotonic()

    def __enter__(self) -> Self:
        self._directory.mkdir(exist_ok=True)
        if any(file.name.partition(".")[0] not in (_RESULTS_NAME, "state") for file in self._directory.iterdir()):
            raise InvalidArgumentError(f"{self._directory} is needed for partial results, but contains other files")
        self._results_file = (self._directory / _RESULTS_NAME).open("ab")
        try:
            self._restore_checkpoint()
        except BaseException:
            self._results_file.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        with self._results_file:
            if self._directory.exists() and self.checkpoint.next_row:
                self._save_checkpoint()
            elif self._directory.exists():
                self._remove_directory()

    def append_chunk(self, chunk: EncodedChunk) -> None:
        previous = self.checkpoint
        if chunk.start != previous.next_row:
            raise UnavailableError(
                f"expected the results of row {previous.next_row}, got row {chunk.start}; run the job again to resume"
            )
        self._results_file.write(chunk.content)
        self.checkpoint = Checkpoint(
            previous.job_id,
            previous.valid_bytes + len(chunk.content),
            chunk.stop,
            previous.row_count + chunk.row_count,
            previous.failed_count + chunk.failed_count,
            previous.first_error or chunk.first_error,
        )
        if time.monotonic() > self._last_save_time + _CHECKPOINT_INTERVAL_SECONDS:
            self._save_checkpoint()

    def commit_output(self) -> None:
        self._save_checkpoint()
        self._sink.finalise_file(self._directory / _RESULTS_NAME).replace(self._output_path)
        self._remove_directory()

    def _restore_checkpoint(self) -> None:
        try:
            fcntl.flock(self._results_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UnavailableError(f"another job is writing {self._output_path}") from None
        saved = self._read_checkpoint()
        if saved and 0 < saved.valid_bytes <= os.fstat(self._results_file.fileno()).st_size:
            if saved.job_id != self.checkpoint.job_id:
                raise InvalidArgumentError(
                    f"{self._directory} contains {saved.row_count} rows of a job with another input, model or options; "
                    "run that job again, or delete the directory to start this one"
                )
            self.checkpoint = saved
            self._results_file.truncate(saved.valid_bytes)
        else:
            (self._directory / _CHECKPOINT_NAME).unlink(missing_ok=True)
            self._results_file.truncate(0)
            self.checkpoint = self.checkpoint._replace(valid_bytes=self._results_file.write(self._sink.header))

    def _read_checkpoint(self) -> Checkpoint | None:
        try:
            document = json.loads((self._directory / _CHECKPOINT_NAME).read_bytes())
            return Checkpoint(**{_FIELD_BY_JSON_KEY[key]: value for key, value in document.items()})
        except FileNotFoundError:
            return None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InvalidArgumentError(f"{self._directory} is corrupt; delete it to restart the job") from None

    def _save_checkpoint(self) -> None:
        self._results_file.flush()
        os.fsync(self._results_file.fileno())
        document = {key: getattr(self.checkpoint, field) for key, field in _FIELD_BY_JSON_KEY.items()}
        with write_atomically(self._directory / _CHECKPOINT_NAME, _TEMPORARY_CHECKPOINT_NAME) as stream:
            stream.write(json.dumps(document).encode())
        self._last_save_time = time.monotonic()

    def _remove_directory(self) -> None:
        for file in self._directory.iterdir():
            file.unlink()
        self._directory.rmdir()
