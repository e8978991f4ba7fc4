"""Input files as editors and other programs write them, through `oarlock run`."""

import json
import os
from pathlib import Path

import pytest
from PIL import Image

import oarlock
from oarlock.datasets import run_dataset, sources
from oarlock_client.errors import TooLargeError
from tests.datasets.tables import TABLE_SUFFIXES, read_table, run_and_read, save_and_load, write_table
from tests.support import image_models, tiny_models

ROWS = [{"x": [n] * 4} for n in range(3)]
EXPECTED_OUTPUTS = [[2] * 4, [4] * 4, [6] * 4]


@pytest.mark.parametrize("suffix", [".jsonl", ".txt"])
def test_text_input_accepts_bom_any_line_ending_and_blank_lines(affine, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(sources, "_TEXT_SHARD_BYTES", 7)
    model, input_path = oarlock.load(affine), write_table(tmp_path / f"in{suffix}", ROWS)
    original = input_path.read_bytes()
    for content in (
        b"\xef\xbb\xbf" + original,
        original.replace(b"\n", b"\r\n"),
        original.replace(b"\n", b"\r"),
        original.replace(b" ", b"\t ").replace(b"\n", b"\t\n"),
        original.upper().rstrip(),
    ):
        input_path.write_bytes(content)
        assert [(row["key"][-2:], row["y"]) for row in run_and_read(model, input_path)] == [
            (f":{n}", y) for n, y in enumerate(EXPECTED_OUTPUTS, 1)
        ]
    input_path.write_bytes(b"\n" + original.replace(b"\n", b"\n \r\n"))
    assert [row["key"][-2:] for row in run_and_read(model, input_path)] == [":2", ":4", ":6"]
    input_path.write_bytes(b"\n")
    assert run_and_read(model, input_path) == run_and_read(model, input_path, ".parquet") == []
    monkeypatch.setattr(sources, "MAX_LINE_BYTES", 100)
    input_path.write_bytes(b"1 " * 100)
    with pytest.raises(TooLargeError, match="a line of over"):
        run_and_read(model, input_path)


def test_multislot_lines_are_parsed_or_get_row_error(tmp_path):
    lines = {
        "1 a 1 0.5 2 7 18446744073709551615": [[7], [-1]],
        "1 b 1 0.5 3 7 8": "the slot 'x' starts with '3', not a count from 1 to 2",
        "1 c 1 0.5 0": "the slot 'x' starts with '0'",
        "1 d 1 0.5": "ends before the slot 'x'",
        "1 e 1 0.5 1 7 1 8": "continues after its 3 slot(s)",
        "1 f 1 0.5 1 7.5": "the slot 'x': invalid literal",
        "1 g 1 0.5 1 18446744073709551616": "column 'x'",
    }
    (tmp_path / "in.txt").write_text("\n".join(lines))
    model = save_and_load(tiny_models.echo("int64", lod_level=1), tmp_path)
    rows = run_and_read(model, tmp_path / "in.txt", slots=["id", "label", "x"], key="id")
    assert [row["key"] for row in rows] == list("abcdefg")
    for row, expected in zip(rows, lines.values(), strict=True):
        assert expected in row["error"] if isinstance(expected, str) else row["y"] == expected


@pytest.mark.parametrize("suffix", [*TABLE_SUFFIXES, ""])
def test_partitioned_directory_is_read_in_order_without_metadata_files(oarlock_command, affine, suffix):
    for name in ("day=2/part-0", "day=1/part-1", "day=1/part-0"):
        write_table(Path(f"data/{name}{suffix}"), ROWS)
    Path("data/_SUCCESS").touch()
    Path("data/day=1/.part-0.crc").write_text("checksum")
    assert oarlock_command("run", affine, "--input", "data", "--output", "out.parquet").exit_status == 0
    keys = [f"{name}{suffix}:{n}" for name in ("day=1/part-0", "day=1/part-1", "day=2/part-0") for n in (1, 2, 3)]
    assert [(row["key"], row["y"]) for row in read_table(Path("out.parquet"))] == list(
        zip(keys, EXPECTED_OUTPUTS * 3, strict=True)
    )


@pytest.mark.parametrize(
    ("original_name", "name"), [("in.jsonl", "in.JSON"), ("in.txt", "part.0"), ("in.txt", "in.dat")]
)
@pytest.mark.parametrize("output", ["out.jsonl", "out.ndjson"])
def test_json_lines_output_selects_dataset_mode_for_any_input_name(
    oarlock_command, affine, original_name, name, output
):
    write_table(Path(original_name), ROWS).rename(name)
    assert oarlock_command("run", affine, "-i", name, "-o", output).exit_status == 0
    assert [row["y"] for row in read_table(Path(output).rename("done.jsonl"))] == EXPECTED_OUTPUTS


def test_json_array_error_explains_json_lines(affine, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps(ROWS).replace("},", "},\n"))
    assert "one whole object on each line" in run_and_read(affine, tmp_path / "in.json")[0]["error"]


@pytest.mark.parametrize("names", [["a.png"], ["a.png", "b.WEBP"]])
def test_image_arguments_write_one_json_line_each(oarlock_command, names):
    for name in names:
        Image.new("RGB", (40, 50), "lime").save(name)
    assert oarlock_command("run", image_models.classifier(Path("model")), *names, "-o", "out.jsonl").exit_status == 0
    assert [row["classes"][0]["label"] for row in read_table(Path("out.jsonl"))] == ["green"] * len(names)


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_exit_status_is_3_when_rows_fail(oarlock_command, affine, suffix):
    input_path = write_table(
        Path(f"in{suffix}"), [{"id": 7, "x": [1] * 4}, {"id": None, "x": [1] * 4}, {"id": 9, "x": [1]}]
    )
    assert oarlock_command("run", affine, "-i", input_path, "-o", "out.jsonl", "--key", "id").exit_status == 3
    rows = read_table(Path("out.jsonl"))
    assert [(row["key"], row["y"]) for row in rows] == [("7", [4] * 4), (f"{input_path}:2", None), ("9", None)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-i in.jsonl", "needs --output"),
        ("-i in.jsonl -o out.csv", "must end in .parquet or .jsonl"),
        ("-i in.jsonl -o in.jsonl", "one of the input files"),
        ("-i mixed -o mixed/out.jsonl --format jsonl", "inside an input directory"),
        ("-i absent.jsonl -o out.jsonl", "absent.jsonl: no such file"),
        ("-i mixed -o out.jsonl", "files of jsonl and parquet"),
        ("-i empty.jsonl -o out.jsonl", "has no rows"),
        ("-i empty -o out.jsonl", "no files"),
        ("-i in.jsonl -o out.jsonl --format csv", "format must be one of"),
        ("-i in.jsonl -o out.jsonl --slots x", "slots applies only to MultiSlot"),
        ("-i in.txt -o out.jsonl --slots label,y", "slots must contain 'x' exactly once"),
        ("-i in.jsonl -o out.jsonl --batch-size 0", "1 or more"),
        ("-i utf16.txt -o out.jsonl", "is UTF-16"),
        ("-i in.CSV -o out.parquet", "in.CSV: spreadsheets and compressed files are not supported"),
        ("-i in.jsonl.gz -o out.jsonl", "decompress it"),
        ("-i truncated.parquet -o out.jsonl", "truncated.parquet: "),
        ("-i mixed/in.parquet -o out.jsonl --key id", "no column 'id', only 'x'"),
        ("-i in.jsonl -o occupied.jsonl", "contains other files"),
    ],
)
def test_job_error_is_reported_and_nothing_is_written(oarlock_command, affine, tmp_path, arguments, message):
    for name in ("in.jsonl", "in.txt", "mixed/in.jsonl", "mixed/in.parquet", "occupied.jsonl.partial/unrelated.txt"):
        write_table(Path(name), ROWS)
    Path("empty").mkdir()
    for name in ("empty.jsonl", "in.CSV", "in.jsonl.gz"):
        Path(name).touch()
    Path("utf16.txt").write_text("4 1 2 3 4\n", "utf-16")
    Path("truncated.parquet").write_bytes(Path("mixed/in.parquet").read_bytes()[:-9])
    files_before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    assert message in oarlock_command("run", affine, *arguments.split()).error
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == files_before


def test_pipeline_reads_image_directory_or_image_column(oarlock_command):
    model = image_models.classifier(Path("model"))
    Path("scans/more").mkdir(parents=True)
    Image.new("RGB", (40, 50), "lime").save("scans/more/GREEN.JPG")
    Image.new("RGB", (90, 50), "red").save(os.fsdecode(b"scans/r\xe9d.png"))
    Path("scans/corrupt.png").write_text("no image")
    Path("scans/labels.txt").write_text("no data")
    assert run_dataset(model, "scans", "out.jsonl").skipped == ["labels.txt"]
    corrupt_row, *valid_rows = read_table(Path("out.jsonl"))
    assert (corrupt_row["key"], corrupt_row["result"]) == ("corrupt.png", None)
    assert "not a JPEG" in corrupt_row["error"]
    labels = {row["key"]: row["result"]["classes"][0]["label"] for row in valid_rows}
    assert labels == {"more/GREEN.JPG": "green", "r\\xe9d.png": "red"}

    (model / "oarlock.yaml").write_text("pipeline: auto")
    cells = [{"bytes": Path("scans/more/GREEN.JPG").read_bytes()}, {"path": "more/GREEN.JPG"}]
    write_table(Path("scans/in.parquet"), [{"image": cell} for cell in cells])
    assert oarlock_command("run", model, "-i", "scans/in.parquet", "-o", "out.parquet").exit_status == 0
    assert [json.loads(row["result"]) for row in read_table(Path("out.parquet"))] == [valid_rows[0]["result"]] * 2
