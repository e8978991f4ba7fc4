"""An interrupted job resumes with no row lost or duplicated."""

import os
import random
import signal
import subprocess
import sys

import pytest

import oarlock
from oarlock.datasets import journal, run_dataset, sources
from oarlock_client import InvalidArgumentError, UnavailableError
from tests.datasets.tables import TABLE_SUFFIXES, read_table, write_table

# Saves a checkpoint, appends more results, prints a line, and waits to be killed.
JOB_SCRIPT = """
import sys, time
from oarlock.datasets import journal, run_dataset

def report_progress(completed_count, total_count):
    journal._CHECKPOINT_INTERVAL_SECONDS = 0 if completed_count < 1000 else 1e9
    if completed_count > 9000:
        print("ready to be killed", flush=True)
        time.sleep(300)

run_dataset(*sys.argv[1:], progress=report_progress, warm_up=False)
"""


@pytest.fixture(scope="module")
def model(affine):
    return oarlock.load(affine)


def write_numbered_rows(path, row_count):
    """Every hundredth row is invalid."""
    return write_table(path, [{"x": [n] * (4 if n % 100 else 3)} for n in range(row_count)], row_group_size=700)


def assert_output_is_complete(output_path, input_path, row_count):
    expected = [(f"{input_path.name}:{n + 1}", [2 * n + 2] * 4 if n % 100 else None) for n in range(row_count)]
    assert [(row["key"], row["y"]) for row in read_table(output_path)] == expected


def interrupt_after(row_limit):
    def report_progress(completed_count, total_count):
        if completed_count > row_limit:
            raise KeyboardInterrupt

    return report_progress


def test_job_resumes_after_sigkill(model, tmp_path):
    input_path, output_path = write_numbered_rows(tmp_path / "in.parquet", 12_000), tmp_path / "out.parquet"
    with subprocess.Popen(
        [sys.executable, "-c", JOB_SCRIPT, model.path, input_path, output_path], stdout=subprocess.PIPE
    ) as job:
        try:
            assert job.stdout.readline() == b"ready to be killed\n"
            with pytest.raises(UnavailableError, match="another job is writing"):
                run_dataset(model, input_path, output_path)
        finally:
            job.send_signal(signal.SIGKILL)
    assert not output_path.exists()
    summary = run_dataset(model, input_path, output_path)
    assert 1000 <= summary.resumed < 9000
    assert (summary.rows, summary.failed) == (12_000, 120)
    assert summary.first_error.startswith("in.parquet:1: column 'x'")
    assert_output_is_complete(output_path, input_path, 12_000)


@pytest.mark.parametrize("output_suffix", TABLE_SUFFIXES)
@pytest.mark.parametrize("input_suffix", [*TABLE_SUFFIXES, ".txt"])
def test_job_resumes_after_repeated_torn_writes(model, tmp_path, monkeypatch, input_suffix, output_suffix):
    monkeypatch.setattr(sources, "_TEXT_SHARD_BYTES", 5000)
    input_path = write_numbered_rows(tmp_path / f"in{input_suffix}", 2000)
    output_path = tmp_path / f"out{output_suffix}"
    rng = random.Random(input_suffix)
    for row_limit in sorted(rng.sample(range(1000), 4)):
        with pytest.raises(KeyboardInterrupt):
            run_dataset(model, input_path, output_path, progress=interrupt_after(row_limit))
        with (tmp_path / f"out{output_suffix}.partial/results").open("ab") as results_file:
            results_file.write(rng.randbytes(rng.randrange(100)))
    assert run_dataset(model, input_path, output_path).resumed > row_limit
    assert_output_is_complete(output_path, input_path, 2000)


@pytest.mark.parametrize("change", ["input", "weights", "options"])
def test_changed_job_does_not_resume(model, tmp_path, change):
    input_path, output_path = write_numbered_rows(tmp_path / "in.jsonl", 500), tmp_path / "out.jsonl"
    output_path.write_text("an earlier result")
    with pytest.raises(KeyboardInterrupt):
        run_dataset(model, input_path, output_path, progress=interrupt_after(10))
    if change != "options":
        os.utime(input_path if change == "input" else model.path / "model.pdiparams", (1, 1))
    with pytest.raises(InvalidArgumentError, match="another input, model or options"):
        run_dataset(model, input_path, output_path, key="x" if change == "options" else None)
    assert output_path.read_text() == "an earlier result"


def test_input_that_grows_during_job_is_detected(model, tmp_path):
    input_path = write_numbered_rows(tmp_path / "in.jsonl", 50)
    with input_path.open("a", buffering=1) as lines, pytest.raises(InvalidArgumentError, match="changed while"):
        run_dataset(
            model, input_path, tmp_path / "out.jsonl", progress=lambda completed_count, total_count: lines.write("{}\n")
        )


def test_job_resumes_after_full_disk(model, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    input_path, output_path = write_numbered_rows(tmp_path / "in.jsonl", 500), tmp_path / "out.parquet"
    with pytest.raises(KeyboardInterrupt):
        run_dataset(model, input_path, output_path, progress=interrupt_after(10))
    with monkeypatch.context() as patched, pytest.raises(InvalidArgumentError, match="No space left"):
        patched.setattr(journal.os, "fsync", raise_disk_full)
        run_dataset(model, input_path, output_path)
    assert run_dataset(model, input_path, output_path).resumed > 10
    assert_output_is_complete(output_path, input_path, 500)
