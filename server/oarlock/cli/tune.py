"""`oarlock tune`: search for a lower precision that keeps the model's decisions, and save it beside the model."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from oarlock.cli import common
from oarlock.cli.tensor_files import TENSOR_SUFFIXES, InputFile, read_feeds
from oarlock.config.settings_files import parse_runtime_options, read_settings_files
from oarlock.config.tuned_file import FILE_NAME, ModelHashes, TunedFile
from oarlock.formats import find_model_files, read_program
from oarlock.pipelines import load_pipeline
from oarlock.pipelines.exported import find_exported
from oarlock.pipelines.loading import find_settings_files
from oarlock.program import HOST, Device, Program
from oarlock.program.precision import Precision
from oarlock.runtime import Options
from oarlock.tuning import PrecisionTrial, Sample, TuningResult, tune_precision
from oarlock.tuning.evaluator import TASK_BY_PIPELINE_KIND
from oarlock.tuning.image_samples import record_image_samples
from oarlock.tuning.tuner import MIN_AGREEMENT, MIN_SPEEDUP
from oarlock_client.errors import InvalidArgumentError, ModelLoadError

_IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_PRECISIONS: dict[str, Precision] = {"bfloat16": "bfloat16", "bf16": "bfloat16", "int8": "int8"}


def command(
    model: common.ModelPath,
    samples: Annotated[
        Path, typer.Option(metavar="DIR", help="A directory of .npy or .npz feeds, or of images, from real traffic.")
    ],
    task: Annotated[
        str | None, typer.Option(metavar="NAME", help="class, text, mask or boxes. By default, inferred.")
    ] = None,
    precision: Annotated[str | None, typer.Option(metavar="NAME", help="Try only bfloat16 or only int8.")] = None,
    pipeline: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For images: a pipeline, such as OCR, that uses the model.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the table and save nothing.")] = False,
    threads: common.Threads = None,
) -> None:
    """Find the fastest precision that keeps 99% of the model's decisions, and save it beside the model."""
    if precision and precision.lower() not in _PRECISIONS:
        raise InvalidArgumentError(f"--precision must be bfloat16 or int8, got {precision!r}")
    files = find_model_files(model)
    if files is None:
        raise ModelLoadError(f"{model} contains no model; for a pipeline, tune each of its models with --pipeline")
    hashes, program, tuned_path = ModelHashes.from_files(files), read_program(model), files.program.with_name(FILE_NAME)
    if not dry_run and not os.access(tuned_path.parent, os.W_OK):
        raise InvalidArgumentError(f"cannot write {tuned_path}: its directory is read-only")
    values, options = _read_cpu_settings(files.program)
    options |= common.collect_load_options(threads=threads)
    pipeline_values = _read_cpu_settings(pipeline)[0] if pipeline and pipeline.exists() else {}

    with _show_progress() as report_progress:
        sample_list = list(_read_samples(samples, program, pipeline or model, report_progress))
        precisions = [_PRECISIONS[precision.lower()]] if precision else get_args(Precision)
        task_name = task.lower() if task else _get_configured_task(files.program, values, pipeline_values.get("det"))
        result = tune_precision(program, sample_list, task_name, precisions, report_progress, **options)
    _print_trials(result)

    if (best_trial := result.best_trial) is None:
        consequence = f"{tuned_path} is unchanged" if tuned_path.exists() else "the model stays in float32"
        requirement = f"keeps {MIN_AGREEMENT:.0%} of the {result.task.unit} and is {MIN_SPEEDUP - 1:.0%} faster"
        common.print_line(f"Nothing passes: no choice both {requirement}. Nothing is saved, and {consequence}.")
        return
    if not dry_run:
        common.write_text(tuned_path, _build_tuned_file(best_trial, result, hashes).model_dump_json(indent=2) + "\n")
    _print_choice(best_trial, result, "Would save" if dry_run else f"Saved {tuned_path}")


def _read_cpu_settings(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """All the settings of a model or a pipeline, and the runtime options among them. Rejects a GPU."""
    files = find_settings_files(path)
    values = read_settings_files(files)
    options = parse_runtime_options({key: values[key] for key in values if key in Options.__dataclass_fields__}, files)
    if Device.parse(options.get("device", Options.device)) != HOST:
        raise InvalidArgumentError(
            f"{', '.join(map(str, files))}: device is {options['device']!r}, but `oarlock tune` supports only the CPU, "
            "and a GPU always runs in float32; set device to cpu to tune this model"
        )
    return values, options


@contextmanager
def _show_progress() -> Iterator[Callable[[str], None]]:
    """Update one line if stderr is a terminal, and otherwise print a line for each step."""
    console = Console(stderr=True, highlight=False)
    if not console.is_terminal:
        yield lambda step: console.out(common.escape_control_characters(step))
        return
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as display:
        task_id = display.add_task("")
        yield lambda step: display.update(task_id, description=common.escape_control_characters(step))


def _read_samples(
    directory: Path, program: Program, pipeline_path: Path, report_progress: Callable[[str], None]
) -> Iterator[Sample]:
    if not directory.exists():
        raise InvalidArgumentError(f"{directory}: no such file or directory")
    entries = sorted(directory.rglob("*")) if directory.is_dir() else [directory]
    paths = [path for path in entries if path.is_file() and not any(map(_is_hidden, path.relative_to(directory).parts))]
    tensor_paths = [path for path in paths if path.suffix.lower() in TENSOR_SUFFIXES]
    image_paths = [path for path in paths if path.suffix.lower() in _IMAGE_SUFFIXES]
    if not tensor_paths and not image_paths:
        raise InvalidArgumentError(f"{directory} contains no .npy or .npz file and no image")
    report_progress(f"reading {len(tensor_paths) + len(image_paths)} files")
    for path in tensor_paths:
        yield Sample(str(path), read_feeds([InputFile(None, path)], program.feed_names))
    if image_paths:
        with load_pipeline(pipeline_path, tuned=False, warm_up=False) as pipeline:
            yield from record_image_samples(program, pipeline, image_paths)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _get_configured_task(program_path: Path, values: Mapping[str, Any], detector: object) -> str | None:
    """`detector` is the `det` setting of the pipeline that uses the model, if any."""
    if isinstance(detector, Path) and detector.resolve() in (program_path.resolve(), program_path.parent.resolve()):
        return "boxes"  # from its output alone, the task would be inferred as mask
    kind = str(values.get("pipeline", "auto")).strip().lower()
    if kind == "auto" and (export_config := find_exported(program_path)):
        try:
            with export_config.add_path_to_errors():
                kind = export_config.pipeline_kind
        except ModelLoadError:  # no pipeline supports this model, but the task may be inferred from its outputs
            return None
    return TASK_BY_PIPELINE_KIND.get(kind)


def _print_trials(result: TuningResult) -> None:
    rows: list[Sequence[object]] = [("float32", "", f"{result.float32_seconds * 1e3:.3f}", "1.00x", "", "", "", "")]
    for trial in result.trials:
        layers, agreement = f"{len(trial.choice.layers)} of {trial.eligible_layer_count}", trial.agreement
        speed = f"{result.float32_seconds / trial.speedup * 1e3:.3f}", f"{trial.speedup:.2f}x"
        accuracy = _format_percent(agreement.ratio), f"{agreement.total_count:,}"
        sample_set = "held out" if trial.is_held_out else "search"
        rows.append((trial.choice.precision, layers, *speed, *accuracy, sample_set, _format_verdict(trial, result)))
    counts = f"{result.search_sample_count} samples searched, {result.held_out_sample_count} held out"
    title = f"Task {result.task.name}: {counts}; timed on {result.benchmark_shapes}"
    if result.trials:
        columns = ["Precision", "Layers", "ms", "Speed", "Kept", f"Of {result.task.unit}", "Samples", "Verdict"]
        common.print_table(title, columns, rows, numeric_columns=range(1, 6))
        print()
    for precision, reason in result.skip_reasons.items():
        print(f"{precision} was not tried: {reason}.")


def _format_verdict(trial: PrecisionTrial, result: TuningResult) -> str:
    if trial.is_passing:
        return "best" if trial is result.best_trial else "passes"
    return "not faster" if trial.is_accurate else "fails"


def _print_choice(best_trial: PrecisionTrial, result: TuningResult, action: str) -> None:
    choice, agreement, unit = best_trial.choice, best_trial.agreement, result.task.unit
    speed = f"{choice.precision} in {len(choice.layers)} layers is {best_trial.speedup:.2f}x as fast"
    accuracy = f"keeps {_format_percent(agreement.ratio)} of {agreement.total_count:,} held-out {unit}"
    common.print_line(f"{action}: {speed} and {accuracy}.")
    if agreement.lower_bound < MIN_AGREEMENT:
        print(
            f"There are too few {unit} to show {MIN_AGREEMENT:.0%} agreement on new data: at 95% confidence, "
            f"the lower bound is {_format_percent(agreement.lower_bound)}. Add samples to raise it."
        )
    if result.unevaluated_outputs:
        common.print_line(
            f"These outputs also change, but were not evaluated: {', '.join(result.unevaluated_outputs)}."
        )


def _format_percent(ratio: float) -> str:
    """Rounded down, so that a failing ratio is never printed as 99.00%."""
    return f"{int(ratio * 10_000 + 1e-6) / 100:.2f}%"


def _build_tuned_file(best_trial: PrecisionTrial, result: TuningResult, hashes: ModelHashes) -> TunedFile:
    choice, agreement = best_trial.choice, best_trial.agreement
    evidence = {
        "task": result.task.name,
        "held_out_samples": result.held_out_sample_count,
        "decisions": agreement.total_count,
        "kept": agreement.kept_count,
        "speedup": round(best_trial.speedup, 2),
        "timed_on": result.benchmark_shapes,
    }
    return TunedFile(
        model=hashes,
        precision=choice.precision,
        layers=sorted(choice.layers),
        ranges=dict(choice.ranges),
        evidence=evidence,
    )
