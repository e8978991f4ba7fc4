"""`oarlock run` on a data set: progress, a summary, and an exit status that reports failed rows."""

import mimetypes
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from oarlock.cli.common import escape_control_characters
from oarlock_client.errors import InvalidArgumentError

_ROWS_FAILED_EXIT_STATUS = 3  # 1 is a failed job, and 2 a usage error

_DATASET_SUFFIXES = (".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".txt", ".csv", ".tsv", ".gz")
_LOG_INTERVAL_SECONDS = 10


def is_dataset(inputs: Sequence[Path], output: Path | None) -> bool:
    """A .jsonl output is not sufficient, since image arguments can also be written to one."""
    output_suffix = output.suffix.lower() if output else ""
    if any(path.is_dir() or path.suffix.lower() in _DATASET_SUFFIXES for path in inputs):
        return True
    mime_types = [mimetypes.guess_type(path, strict=False)[0] or "" for path in inputs]
    has_image = any(mime_type.startswith("image/") for mime_type in mime_types)
    return output_suffix == ".parquet" or (output_suffix in (".jsonl", ".ndjson") and bool(inputs) and not has_image)


def run_dataset_job(model: Path, inputs: Sequence[Path], output: Path | None, **arguments: Any) -> None:
    if output is None:
        raise InvalidArgumentError("a data set needs --output, with a name that ends in .parquet or .jsonl")
    try:
        from oarlock.datasets import run_dataset
    except ModuleNotFoundError as error:
        raise InvalidArgumentError(f"data sets need {error.name}; install Oarlock with its `data` extra") from None

    with _show_progress() as progress:
        summary = run_dataset(model, inputs, output, progress=progress, **arguments)
    rows_per_second = (summary.rows - summary.resumed) / summary.seconds
    resumed = f", {summary.resumed} of them from an earlier run" if summary.resumed else ""
    _print_status(
        f"Wrote {summary.rows} rows to {output}{resumed}, in {summary.seconds:.1f} s ({rows_per_second:.0f} rows/s)."
    )
    if summary.skipped:
        _print_status(f"Skipped {len(summary.skipped)} file(s) of another format, such as {summary.skipped[0]}.")
    if summary.failed:
        _print_status(
            f"{summary.failed} row(s) failed and have an error instead of a result. The first: {summary.first_error}"
        )
        raise typer.Exit(_ROWS_FAILED_EXIT_STATUS)


@contextmanager
def _show_progress() -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar if stderr is a terminal, and otherwise print a line periodically."""
    console, last_log_time = Console(stderr=True), time.monotonic()

    def log_progress(completed_count: int, total_count: int) -> None:
        nonlocal last_log_time
        if time.monotonic() > last_log_time + _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            _print_status(f"{completed_count} of {total_count} rows")

    if not console.is_terminal:
        yield log_progress
        return
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
        task = bar.add_task("Rows", total=None)
        yield lambda completed_count, total_count: bar.update(task, completed=completed_count, total=total_count)


def _print_status(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)
