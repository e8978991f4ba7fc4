"""Writes data sets and reads results without using Oarlock's own readers and writers."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import oarlock
from oarlock.datasets import run_dataset
from tests.support import tiny_models

TABLE_SUFFIXES = (".parquet", ".jsonl")


def write_table(path, rows, **parquet_options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, **parquet_options)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        lines = [[token for cell in row.values() for token in (np.size(cell), *np.ravel(cell))] for row in rows]
        path.write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
    return path


def read_table(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def save_and_load(program, directory):
    return oarlock.load(tiny_models.save(program, directory / "model"), engine="onnxruntime", warm_up=False)


def run_and_read(model, input_path, suffix=".jsonl", **options):
    output_path = input_path.parent / f"results{suffix}"
    summary = run_dataset(model, input_path, output_path, **options)
    rows = read_table(output_path)
    assert (summary.rows, summary.failed) == (len(rows), sum(row["error"] is not None for row in rows))
    return rows
