"""Conversion of input rows to feeds, and of outputs to output rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oarlock
from oarlock.datasets import run_dataset
from oarlock_client import InvalidArgumentError, LoDTensor
from tests.datasets.tables import TABLE_SUFFIXES, read_table, run_and_read, save_and_load, write_table
from tests.support import tiny_models
from tests.support.answers import assert_same_answer
from tests.support.data import REPOSITORY, reference, shared

DIGITS = REPOSITORY / "examples/models/digits"


@pytest.fixture(scope="module")
def model(affine):
    return oarlock.load(affine)


@pytest.mark.parametrize("output_suffix", TABLE_SUFFIXES)
@pytest.mark.parametrize("input_suffix", [*TABLE_SUFFIXES, ".txt"])
def test_every_input_format_converts_to_every_output_format(model, tmp_path, input_suffix, output_suffix):
    x = np.arange(4000.0).reshape(-1, 4)
    input_path = write_table(tmp_path / f"数据{input_suffix}", [{"x": row} for row in x.tolist()], row_group_size=300)
    expected = [
        {"key": f"数据{input_suffix}:{n}", "y": y, "error": None} for n, y in enumerate((2 * x + 2).tolist(), 1)
    ]
    assert run_and_read(model, input_path, output_suffix) == expected
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"results{output_suffix}", input_path.name]


def test_cells_may_be_flat_or_nested(tmp_path):
    table = np.loadtxt(DIGITS / "held_out.csv", delimiter=",")
    shapes = [(64,), (8, 8), (1, 8, 8), (1, 1, 8, 8)]
    rows = [{"id": int(row[0]), "image": (row[1:] / 16).reshape(shape).tolist()} for row in table for shape in shapes]
    output_rows = run_and_read(DIGITS, write_table(tmp_path / "digits.jsonl", rows), ".parquet", key="id")
    assert [(row["key"], np.argmax(row["probabilities"])) for row in output_rows] == [
        (str(r["id"]), r["id"]) for r in rows
    ]


X = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.mark.parametrize(
    "column",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray(X),
        pa.array(X.tolist(), pa.list_(pa.float32(), 4)),
        pa.array(X.astype(int).tolist(), pa.large_list(pa.uint8())),
        pa.array([row.tobytes() for row in X]),
        pa.array([row.tobytes() for row in X], pa.binary(16)),
    ],
    ids=lambda column: str(column.type),
)
def test_every_parquet_tensor_encoding_is_read(model, tmp_path, column):
    pq.write_table(pa.table({"other": ["a", "b", "c"], "X": column}), tmp_path / "in.parquet")
    assert [row["y"] for row in run_and_read(model, tmp_path / "in.parquet")] == (2 * X + 2).tolist()


@pytest.mark.parametrize("output_suffix", TABLE_SUFFIXES)
def test_invalid_row_gets_error_and_other_rows_succeed(model, tmp_path, output_suffix):
    error_by_line = {
        b'{"x": [1, 2, 3]}': "expected shape [4], got [3]",
        b'{"x": [[1, 2], [3, 4]]}': "expected shape [4], got [2, 2]",
        b'{"x": [[1, 2, 3], [4]]}': "differ in length",
        b'{"x": [1, 2, null, 4]}': "null",
        b'{"x": null}': "null",
        b'{"x": ["1", "2", "3", "4"]}': "expected numbers",
        b'{"x": [1, "2", 3, 4]}': "not an array of numbers",
        b'{"x": {"a": 1}}': "expected numbers",
        b'{"x": [1, 2, 3, 1e39]}': "1e+39 is not representable as float32",
        b'{"z": [1, 2, 3, 4]}': "no column 'x', only 'z'",
        b"[1, 2, 3, 4]": "not a JSON object",
        b'{"x": [1, 2, 3, 4]': "not JSON",
        b'{"x": "\xff"}': "not JSON",
        b'{"x": ' + b"[" * 1000 + b"]" * 1000 + b"}": "column 'x'",
        b'{"x": ' + b"[" * 100_000: "not JSON",
    }
    valid_line = b'{"x": [0, 1, 2, 3]}\n'
    (tmp_path / "in.jsonl").write_bytes(
        valid_line * 200 + b"".join(line + b"\n" + valid_line for line in error_by_line)
    )
    rows = run_and_read(model, tmp_path / "in.jsonl", output_suffix)
    assert [row["key"] for row in rows] == [f"in.jsonl:{n + 1}" for n in range(200 + 2 * len(error_by_line))]
    assert all(row["y"] == [2, 4, 6, 8] and row["error"] is None for row in rows[:200] + rows[201::2])
    for row, reason in zip(rows[200::2], error_by_line.values(), strict=True):
        assert row["y"] is None
        assert reason in row["error"]


@pytest.mark.parametrize("input_suffix", TABLE_SUFFIXES)
def test_row_that_fails_in_model_does_not_fail_its_batch(tmp_path, input_suffix):
    ids = np.random.default_rng(0).integers(-2, 103, 1500).tolist()
    input_path = write_table(tmp_path / f"in{input_suffix}", [{"ids": value} for value in ids])
    rows = run_and_read(save_and_load(tiny_models.lookup(), tmp_path), input_path, ".parquet")
    assert [row["rows"] for row in rows] == [[value + 1] * 2 if 0 <= value < 100 else None for value in ids]


@pytest.mark.parametrize("output_suffix", TABLE_SUFFIXES)
@pytest.mark.parametrize("dtype", tiny_models.ECHOED_DTYPES)
def test_every_dtype_round_trips(tmp_path, dtype, output_suffix):
    cells = [np.array(cell, dtype).tolist() for cell in ([1, 0], [0, 100], [7])]
    input_path = write_table(tmp_path / "in.jsonl", [{"x": cell} for cell in cells])
    rows = run_and_read(save_and_load(tiny_models.echo(dtype), tmp_path), input_path, output_suffix)
    assert [row["y"] for row in rows] == cells


def test_cell_validation_is_independent_of_other_rows(tmp_path):
    rng = np.random.default_rng(3)
    scalars = [1, 2.0, 2.5, True, None, "3", "", 2**53 + 1, 2**63, {}, []]

    def make_cell(depth):
        return [make_cell(depth - 1) for _ in range(rng.integers(3))] if depth else scalars[min(rng.zipf(1.5), 11) - 1]

    cells = [make_cell(rng.choice(4, p=[0.1, 0.6, 0.2, 0.1])) for _ in range(300)]
    for lod_level in (0, 1):
        model = save_and_load(tiny_models.echo("int64", lod_level=lod_level), tmp_path / str(lod_level))
        paths = [write_table(tmp_path / f"separate/{n:03}.jsonl", [{"x": cell}]) for n, cell in enumerate(cells)]
        separate_rows = run_and_read(model, paths[0].parent)
        combined_rows = run_and_read(model, write_table(tmp_path / "in.jsonl", [{"x": cell} for cell in cells]))
        assert [(row["y"], row["error"]) for row in combined_rows] == [
            (row["y"], row["error"]) for row in separate_rows
        ]


def test_integer_is_never_rounded(tmp_path):
    cells = [[2**63 - 1], [-(2**53) - 1], [3.0], [3.5], [2**63], [2**64], [float(2**53)], [2**53 + 1, 1.0]]
    input_path = write_table(tmp_path / "in.jsonl", [{"x": [1]}] * 30 + [{"x": cell} for cell in cells])
    rows = run_and_read(save_and_load(tiny_models.echo("int64"), tmp_path), input_path)[30:]
    assert [row["y"] for row in rows] == [*cells[:3], *[None] * 5]


@pytest.mark.parametrize("output_suffix", TABLE_SUFFIXES)
@pytest.mark.parametrize("input_suffix", TABLE_SUFFIXES)
def test_rows_of_random_shapes_keep_input_order(tmp_path, input_suffix, output_suffix):
    rng = np.random.default_rng(1)
    cells = [rng.integers(0, 9, rng.integers(1, 4, 2)).tolist() if rng.random() > 0.1 else None for _ in range(300)]
    input_path = write_table(tmp_path / f"in{input_suffix}", [{"x": cell} for cell in cells])
    rows = run_and_read(save_and_load(tiny_models.echo(rank=3), tmp_path), input_path, output_suffix)
    assert [row["y"] for row in rows] == cells


def test_rows_with_cross_row_dependency_are_not_batched(tmp_path):
    input_path = write_table(tmp_path / "in.jsonl", [{"x": [n] * 4} for n in range(100)])
    rows = run_and_read(save_and_load(tiny_models.softmax_over_rows(), tmp_path), input_path, batch_size=8)
    assert [row["y"] for row in rows] == [[[1] * 4]] * 100


@pytest.mark.parametrize("output_suffix", TABLE_SUFFIXES)
def test_detector_boxes_stay_with_their_row(tmp_path, output_suffix):
    boxes = [[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]
    scores = [[0.9, 0.8, 0], [0, 0, 0], [0.9, 0.8, 0.7]] * 10
    input_path = write_table(tmp_path / "in.parquet", [{"boxes": boxes, "scores": row} for row in scores])
    rows = run_and_read(save_and_load(tiny_models.detector(), tmp_path), input_path, output_suffix)
    assert [(len(row["found"]), row["counts"]) for row in rows] == [(2, [2]), (0, [0]), (3, [3])] * 10


def test_scalar_input_takes_one_value_per_row(tmp_path):
    input_path = write_table(tmp_path / "in.txt", [{"x": n} for n in range(20)])
    assert [row["y"] for row in run_and_read(save_and_load(tiny_models.echo(rank=0), tmp_path), input_path)] == list(
        range(20)
    )


@pytest.mark.parametrize("batch_size", [None, 7])
@pytest.mark.parametrize("input_suffix", [*TABLE_SUFFIXES, ".txt"])
def test_each_row_is_one_sequence(tmp_path, input_suffix, batch_size):
    rng = np.random.default_rng(2)
    cells = [rng.integers(0, 9, (rng.integers(1, 6), 2)) for _ in range(100)]
    input_path = write_table(tmp_path / f"in{input_suffix}", [{"x": cell.tolist()} for cell in cells])
    model = save_and_load(tiny_models.sequence_sum(), tmp_path)
    rows = run_and_read(model, input_path, batch_size=batch_size)
    assert [row["y"] for row in rows] == [[cell.sum(0).tolist()] for cell in cells]


def test_nested_lists_become_two_lod_levels(tmp_path):
    input_path = write_table(tmp_path / "in.jsonl", [{"x": [[[1], [2]], [[3]]]}, {"x": [[4]]}, {"x": [5]}])
    first, second, third = run_and_read(save_and_load(tiny_models.echo("int64", lod_level=2), tmp_path), input_path)
    assert (first["y"], first["y.lod"], second["y"]) == ([[1], [2], [3]], [[0, 2], [0, 2, 3]], [[4]])
    assert "nested 2 deep" in third["error"]


@pytest.mark.parametrize("name", ["fluid_lac_seg", "fluid_goal_lstm"])
def test_public_sequence_models_match_paddle(tmp_path, name):
    def split_into_cells(tensor):
        if isinstance(tensor, LoDTensor):
            return np.split(tensor.data, tensor.lod[0][1:-1])
        return np.split(tensor, len(tensor))

    feeds, expected_outputs = reference(name)
    model = oarlock.load(shared("models", name), warm_up=False)
    columns = {spec.name: split_into_cells(feeds[spec.name]) for spec in model.inputs}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] * 10
    for batch_size in (None, 4):
        output_rows = run_and_read(model, write_table(tmp_path / "part-00000", rows), batch_size=batch_size)
        for output, expected in expected_outputs.items():
            actual = np.concatenate([row[output] for row in output_rows]).astype(expected.dtype)
            assert_same_answer(actual, np.concatenate([np.asarray(expected)] * 10))


def test_output_named_error_keeps_its_name(tmp_path):
    declared = ("float32", [-1])
    program = tiny_models.build({"x": declared}, [("relu", {"X": "x"}, {"Out": "error"}, {})], {"error": declared})
    run_dataset(
        save_and_load(program, tmp_path), write_table(tmp_path / "in.jsonl", [{"x": 3}]), tmp_path / "out.jsonl"
    )
    assert read_table(tmp_path / "out.jsonl") == [{"key": "in.jsonl:1", "error": 3, "_error": None}]


def test_fetch_selects_output_columns(tmp_path):
    model = save_and_load(tiny_models.sum_and_difference(), tmp_path)
    input_path = write_table(tmp_path / "in.txt", [{"a": 5, "b": 3}])
    assert run_and_read(model, input_path, fetch=["difference"]) == [
        {"key": "in.txt:1", "difference": [2], "error": None}
    ]
    with pytest.raises(InvalidArgumentError, match="no output 'product'"):
        run_and_read(model, input_path, fetch=["product"])
