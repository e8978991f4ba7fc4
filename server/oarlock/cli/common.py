"""Options and output helpers shared by the commands that load one model."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from oarlock.engines import list_engine_names
from oarlock.formats import find_model_files
from oarlock.pipelines.loading import find_settings_files, is_version, named_paths
from oarlock.system.atomic_files import write_atomically
from oarlock_client.errors import InvalidArgumentError


def _reject_version_parent(model: Path) -> Path:
    """The server accepts a directory of versions. These commands would otherwise report only that it has no model."""
    versions = [path for path in model.glob("*/") if is_version(path)] if os.path.isdir(model) else []
    if versions and not find_model_files(model) and not named_paths(find_settings_files(model)):
        newest = max(versions, key=lambda path: int(path.name))
        raise InvalidArgumentError(f"{model} is a directory of versions; pass one, such as {newest}")
    return model


ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model's directory or program file.", callback=_reject_version_parent)
]
EngineName = Annotated[
    str | None,
    typer.Option("--engine", metavar="NAME", help=f"One of {', '.join(list_engine_names())}.", show_default="auto"),
]
DeviceName = Annotated[
    str | None, typer.Option("--device", metavar="NAME", help="cpu, cuda or cuda:N.", show_default="cpu")
]
Passes = Annotated[
    bool | None, typer.Option("--passes/--no-passes", help="Optimise the program.", show_default="passes")
]
DisabledPasses = Annotated[
    list[str] | None, typer.Option("--disable-pass", metavar="NAME", help="Disable a pass. May be repeated.")
]
Threads = Annotated[int | None, typer.Option("--threads", metavar="N", help="By default, all available cores.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="A .npy file for one input, a .npz file of several by name, or for `run` a data set. May be repeated.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]


def collect_load_options(engine: str | None = None, **options: Any) -> dict[str, Any]:
    """Only the options that were given, since a default would override the model's `oarlock.yaml`."""
    options["engine"] = engine and engine.lower()
    return {name: value for name, value in options.items() if value is not None}


def parse_pairs(option: str, items: Iterable[str] | None) -> dict[str, str]:
    """The values of a repeated `--option NAME=VALUE`."""
    values = {}
    for item in items or ():
        name, _, value = item.rpartition("=")
        if not name or name in values:
            raise InvalidArgumentError(f"{option} takes NAME=VALUE, once for each name, got {item!r}")
        values[name] = value
    return values


def print_line(text: str) -> None:
    print(escape_control_characters(text))


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[object]], numeric_columns: Collection[int] = ()
) -> None:
    """Cells are plain text: a model's variable names may contain markup or control characters."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, column in enumerate(columns):
        table.add_column(column, justify="right" if index in numeric_columns else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    console = Console(highlight=False)
    console.print(Text(f"\n{escape_control_characters(title)}", style="bold"), table, sep="\n")


def escape_control_characters(value: object) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def check_output_paths(output_paths: Iterable[Path | None], model: Path, input_paths: Iterable[Path] = ()) -> None:
    """Before any work is done, reject an output that cannot be written or that would overwrite an input."""
    files = find_model_files(model)
    existing_inputs = [path for path in (*input_paths, *(files.paths if files else ())) if os.path.exists(path)]
    requested_paths = [output_path for output_path in output_paths if output_path is not None]
    for output_path in requested_paths:
        if os.path.isdir(output_path) or not os.path.isdir(output_path.parent):
            raise InvalidArgumentError(f"cannot write {output_path}: it is a directory, or its parent does not exist")
        if os.path.exists(output_path) and any(output_path.samefile(path) for path in existing_inputs):
            raise InvalidArgumentError(f"cannot write {output_path}: it is one of the input files")
    if len({os.path.realpath(output_path) for output_path in requested_paths}) < len(requested_paths):
        raise InvalidArgumentError("two outputs have the same file name")


@contextmanager
def open_output_file(output_path: Path) -> Iterator[IO[bytes]]:
    """A regular file is written atomically. A device or a pipe is written directly."""
    is_special_file = output_path.exists() and not output_path.is_file()
    real_path = Path(os.path.realpath(output_path))
    try:
        with output_path.open("wb") if is_special_file else write_atomically(real_path) as stream:
            yield stream
    except OSError as error:
        raise InvalidArgumentError(f"cannot write {output_path}: {error.strerror or error}") from error


def write_text(output_path: Path, text: str) -> None:
    with open_output_file(output_path) as stream:
        stream.write(text.encode())


def check_suffix(output_path: Path | None, suffix: str) -> None:
    if output_path is not None and output_path.suffix.lower() != suffix:
        raise InvalidArgumentError(f"cannot write {output_path}: the name must end in {suffix}")
