"""Throughput of a data set job against a loop that calls the same model on arrays, and the job's peak memory.

The loop has a thread for each core, and uses its fastest batch size. The job is timed from a loaded model to a
finished Parquet file. Memory is that of the whole `oarlock run` process.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import oarlock
from oarlock.datasets import run_dataset
from oarlock.system.cpu import get_cpu_budget
from tests.support import tiny_models
from tests.support.data import REPOSITORY, shared


def save_mlp(directory):
    return tiny_models.save(tiny_models.mlp((256, 4096, 4096, 10)), directory)


# {name: (function that returns the model directory, row shape, batch sizes to try, row count for a 1-2 s run)}
CASES = {
    "mlp": (save_mlp, (256,), (64, 256), 12_288),
    "ocr_cls": (lambda _: shared("models", "ocr_cls"), (3, 48, 192), (1, 4, 8), 8192),
    "shufflenet": (lambda _: shared("models", "fluid_shufflenet"), (3, 224, 224), (1, 4), 1024),
    "digits": (lambda _: REPOSITORY / "examples/models/digits", (1, 8, 8), (256, 1024), 524_288),
}


def write_input_file(path, name, rows, as_bytes, repeat_count=1):
    flat_rows = rows.reshape(len(rows), -1)
    column = pa.FixedSizeListArray.from_arrays(flat_rows.ravel(), flat_rows.shape[1])
    if as_bytes:
        column = pa.FixedSizeBinaryArray.from_buffers(
            pa.binary(flat_rows[0].nbytes), len(flat_rows), [None, pa.py_buffer(flat_rows)]
        )
    table = pa.table({name: pa.chunked_array([column] * repeat_count)})
    pq.write_table(table, path, use_dictionary=False, write_statistics=False, write_batch_size=16 if as_bytes else None)
    return path


def measure_loop_throughput(model, rows, batch_size):
    name, start_time = model.inputs[0].name, time.perf_counter()

    def run_partition(thread_index):
        for start in range(thread_index * batch_size, len(rows), get_cpu_budget() * batch_size):
            model.run({name: rows[start : start + batch_size]})

    with ThreadPoolExecutor(get_cpu_budget()) as threads:
        list(threads.map(run_partition, range(get_cpu_budget())))
    return len(rows) / (time.perf_counter() - start_time)


def measure_job_throughput(model, input_path):
    start_time = time.perf_counter()
    summary = run_dataset(model, input_path, input_path.with_name("results.parquet"))
    assert not summary.failed, summary.first_error
    return summary.rows / (time.perf_counter() - start_time)


def measure_peak_mib(model_directory, input_path):
    """Uses a small launcher process, because a child inherits its parent's peak resident set size."""
    output_path = input_path.with_name("results.parquet")
    command = [sys.executable, "-m", "oarlock.cli", "run", model_directory, "-i", input_path, "-o", output_path]
    launcher_source = (
        "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak_kib = subprocess.check_output([sys.executable, "-c", launcher_source, *command], stderr=subprocess.DEVNULL)
    return int(peak_kib) >> 10


def print_throughput(name, model, rows, batch_sizes, temporary_directory, round_count):
    column = model.inputs[0].name
    files = {
        encoding: write_input_file(temporary_directory / f"{encoding}.parquet", column, rows, encoding == "bytes")
        for encoding in ("bytes", "lists")
    }
    os.sync()
    for batch_size in (*batch_sizes, *batch_sizes):  # the first pass triggers compilation of their variants
        measure_loop_throughput(model, rows[: len(rows) // 4], batch_size)
        model.wait_for_compilation()
    best_batch_size = max(
        batch_sizes, key=lambda batch_size: measure_loop_throughput(model, rows[: len(rows) // 2], batch_size)
    )
    measure_job_throughput(model, files["bytes"])
    model.wait_for_compilation()
    rates = [
        [
            measure_loop_throughput(model, rows, best_batch_size),
            *(measure_job_throughput(model, file) for file in files.values()),
        ]
        for _ in range(round_count)
    ]
    loop_rate, *job_rates = map(statistics.median, zip(*rates, strict=True))
    job_cells = [f"{rate:.0f} ({rate / loop_rate:.0%}) |" for rate in job_rates]
    print(f"| {name} | {loop_rate:.0f} |", *job_cells, flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.datasets", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(CASES)}; two need OARLOCK_TEST_DATA")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory", action="store_true", help="measure memory, at 2 and 20 times the rows")
    arguments = parser.parse_args()
    heading = "Rows | Peak MiB | At 10 times the rows" if arguments.memory else "Loop | Raw bytes | Lists"
    print(f"| Model | {heading} |\n|---|---|---|---|")
    for name in arguments.models or CASES:
        get_directory, row_shape, batch_sizes, row_count = CASES[name]
        rows = np.random.default_rng(0).random((row_count, *row_shape), np.float32)
        with tempfile.TemporaryDirectory() as temporary_directory:
            model_directory = get_directory(Path(temporary_directory, "model"))
            column = oarlock.read_program(model_directory).feed_names[0]
            if arguments.memory:
                files = (
                    write_input_file(Path(temporary_directory, "in.parquet"), column, rows, False, repeat_count)
                    for repeat_count in (2, 20)
                )
                cells = [f"{measure_peak_mib(model_directory, file)} |" for file in files]
                print(f"| {name} | {2 * row_count} |", *cells, flush=True)
                continue
            with oarlock.load(model_directory, input_shapes={column: (-1, *row_shape)}) as model:
                print_throughput(name, model, rows, batch_sizes, Path(temporary_directory), arguments.rounds)


if __name__ == "__main__":
    main()
