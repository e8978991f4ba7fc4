"""`oarlock run`: runs a model on tensor files, images or a data set, with no server."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from oarlock.cli import common
from oarlock.cli.datasets import is_dataset, run_dataset_job
from oarlock.cli.tensor_files import TENSOR_SUFFIXES, InputFile, check_tensor_suffix, read_feeds, write_results
from oarlock.program import LoDTensor, Tensor
from oarlock.runtime import load
from oarlock_client.errors import InvalidArgumentError

_PREVIEW_VALUE_COUNT = 6  # for each result


@dataclass(frozen=True)
class _RunArguments:
    model: Path
    inputs: list[InputFile]
    output: Path | None
    fetch: list[str] | None
    convert: bool
    layouts: dict[str, str]
    options: dict[str, Any]  # the arguments of `oarlock.load` that the command line sets
    draw: Path | None
    font: Path | None
    dataset: dict[str, Any]  # the arguments of `run_dataset` that the command line sets


def _make_dataset_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Data sets")


def command(
    model: common.ModelPath,
    images: Annotated[
        list[Path] | None, typer.Argument(metavar="[IMAGE]...", help="Images, for a pipeline.", show_default=False)
    ] = None,
    inputs: common.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .npz file, .npy for one result, .json for an image, or .parquet or .jsonl for a data set.",
        ),
    ] = None,
    fetch: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A variable to fetch instead. May be repeated.")
    ] = None,
    convert: Annotated[bool, typer.Option("--convert", help="Convert dtypes where no value is lost.")] = False,
    layout: Annotated[
        list[str] | None, typer.Option(metavar="NAME=LAYOUT", help="The layout of an input, such as x=NHWC.")
    ] = None,
    draw: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a pipeline's result on its image.")] = None,
    font: Annotated[Path | None, typer.Option(metavar="FILE", help="For --draw, if the text is not Latin.")] = None,
    format: Annotated[str | None, _make_dataset_option("NAME", "parquet, jsonl, multislot or images.")] = None,
    key: Annotated[
        str | None, _make_dataset_option("COLUMN", "Identifies each row, instead of its file and number.")
    ] = None,
    slots: Annotated[
        str | None, _make_dataset_option("A,B,...", "A MultiSlot line's slots. By default, the inputs.")
    ] = None,
    batch_size: Annotated[
        int | None, _make_dataset_option("N", "Rows per batch. It also enables batching of sequences.")
    ] = None,
    ray: Annotated[str | None, _make_dataset_option("ADDRESS", "Run on this Ray cluster.")] = None,
    engine: common.EngineName = None,
    device: common.DeviceName = None,
    passes: common.Passes = None,
    disable_pass: common.DisabledPasses = None,
    threads: common.Threads = None,
    tuned: Annotated[
        bool | None,
        typer.Option("--tuned/--no-tuned", help="Use the precision that `oarlock tune` saved.", show_default="tuned"),
    ] = None,
) -> None:
    """Run a model on tensors, images or a data set, with no server."""
    files = [InputFile.from_argument(text) for text in inputs or ()]
    files += [InputFile(None, image) for image in images or ()]
    common.check_output_paths([output, draw], model, [file.path for file in files])
    options = common.collect_load_options(
        engine, device=device, passes=passes, disabled_passes=disable_pass, threads=threads, tuned=tuned
    )
    slot_names = slots and [name.strip() for name in slots.split(",")]
    dataset = {"format": format, "key": key, "slots": slot_names, "batch_size": batch_size, "ray": ray}
    dataset_options = {name: value for name, value in dataset.items() if value is not None}
    layouts = common.parse_pairs("--layout", layout)
    _dispatch_run(
        _RunArguments(model, files, output, fetch or None, convert, layouts, options, draw, font, dataset_options)
    )


def _dispatch_run(arguments: _RunArguments) -> None:
    paths = [file.path for file in arguments.inputs]
    if arguments.dataset or is_dataset(paths, arguments.output):
        return _run_dataset(arguments)
    if not arguments.inputs or any(file.name or _is_tensor_file(file.path) for file in arguments.inputs):
        if arguments.draw:
            raise InvalidArgumentError("--draw needs an image as the input")
        return _run_tensors(arguments)
    if arguments.fetch or arguments.convert or arguments.layouts:
        raise InvalidArgumentError("--fetch, --convert and --layout need a .npy or .npz input")
    from oarlock.cli.images import run_images

    return run_images(arguments.model, paths, arguments.output, arguments.draw, arguments.font, arguments.options)


def _run_dataset(arguments: _RunArguments) -> None:
    has_tensor_file = any(file.path.suffix.lower() in TENSOR_SUFFIXES for file in arguments.inputs)
    if arguments.convert or arguments.layouts or arguments.draw or has_tensor_file:
        raise InvalidArgumentError("a data set takes no .npy or .npz files, and no --convert, --layout or --draw")
    paths = [Path(f"{file.name}={file.path}") if file.name else file.path for file in arguments.inputs]
    run_dataset_job(
        arguments.model, paths, arguments.output, fetch=arguments.fetch, **arguments.dataset, **arguments.options
    )


def _is_tensor_file(path: Path) -> bool:
    """By its suffix, or else by its magic number. Any other file is treated as an image."""
    if path.suffix.lower() in TENSOR_SUFFIXES or not path.is_file():
        return path.suffix.lower() in TENSOR_SUFFIXES
    with path.open("rb") as stream:
        return stream.read(6).startswith((b"\x93NUMPY", b"PK"))


def _run_tensors(arguments: _RunArguments) -> None:
    if arguments.output is not None:
        check_tensor_suffix(arguments.output)
    with load(arguments.model, **arguments.options, warm_up=False) as model:
        feeds = read_feeds(arguments.inputs, [spec.name for spec in model.inputs])
        results = model.run(feeds, arguments.fetch, convert=arguments.convert, layouts=arguments.layouts)
    if non_tensors := [name for name, result in results.items() if not isinstance(result, np.ndarray | LoDTensor)]:
        raise InvalidArgumentError(f"{non_tensors[0]!r} is not a tensor, so it cannot be written to a file")
    if arguments.output is not None:
        write_results(arguments.output, results)
    rows = [(name, result.dtype, list(result.shape), _format_preview(result)) for name, result in results.items()]
    common.print_table(
        f"Written to {arguments.output}" if arguments.output else "Results", ["Name", "Dtype", "Shape", "Values"], rows
    )


def _format_preview(tensor: Tensor) -> str:
    array = np.asarray(tensor)
    preview = " ".join(
        f"{value:.4g}" if isinstance(value, float) else str(value)
        for value in array.flat[:_PREVIEW_VALUE_COUNT].tolist()
    )
    return f"{preview} ..." if array.size > _PREVIEW_VALUE_COUNT else preview
