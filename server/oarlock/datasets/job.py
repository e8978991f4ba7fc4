"""Runs one job: from a model and input files to one output file."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from oarlock.datasets.files import DatasetFiles, find_dataset_files
from oarlock.datasets.journal import Journal
from oarlock.datasets.line_parsers import JsonLineParser, MultiSlotParser
from oarlock.datasets.ray_runner import run_on_ray
from oarlock.datasets.scorer_spec import ScorerSpec
from oarlock.datasets.scorers import PipelineScorer
from oarlock.datasets.sinks import Sink, get_sink_type
from oarlock.datasets.sources import DatasetSource, ImageFileSource, ParquetSource, TextSource
from oarlock.datasets.worker import ShardWorker
from oarlock.pipelines import Pipeline
from oarlock.runtime import Model
from oarlock.system.cpu import get_cpu_budget
from oarlock_client.errors import InvalidArgumentError

PathLike: TypeAlias = str | os.PathLike[str]

# A Ray driver needs only the model's inputs and outputs, and its node may have no GPU.
_GPU_DRIVER_OPTIONS = {"device": "cpu", "engine": "auto", "warm_up": False}
_MAX_GPU_THREAD_COUNT = 4  # by default; the threads share the weights, but each holds its own activations on the GPU


@dataclass(frozen=True)
class Summary:
    rows: int  # in the output, failed ones included
    failed: int
    first_error: str | None
    resumed: int  # how many of `rows` an earlier run had completed
    seconds: float  # of this run, after the model was loaded
    skipped: Sequence[str]  # files in the input directories that are of another format


def run_dataset(
    model: PathLike | Model,
    input: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    format: str | None = None,
    key: str | None = None,
    slots: Sequence[str] | None = None,
    fetch: Sequence[str] | None = None,
    batch_size: int | None = None,
    ray: str | None = None,
    progress: Callable[[int, int], None] = lambda completed_count, total_count: None,
    **options: Any,
) -> Summary:
    """Write a row of `output` for each row of `input`, or resume the same job if it was interrupted.

    `model` is the directory of a model or a pipeline, which is loaded with `options`, or a result of `oarlock.load`.
    """
    if batch_size is not None and batch_size < 1:
        raise InvalidArgumentError(f"batch_size must be 1 or more, got {batch_size}")
    input_paths = [Path(path) for path in ([input] if isinstance(input, str | os.PathLike) else input)]
    output_path, sink_type = Path(os.path.realpath(output)), get_sink_type(Path(output))
    try:
        with ExitStack() as cleanup:
            files = find_dataset_files(input_paths, format and format.lower())
            _check_output_path(output_path, input_paths, files)
            spec = ScorerSpec.from_arguments(model, options, files.format, fetch, batch_size)
            driver_options = _GPU_DRIVER_OPTIONS if ray is not None and spec.uses_gpu else {}
            loaded_model = model if isinstance(model, Model) else spec.load_model(**driver_options)
            if loaded_model is not model:
                cleanup.callback(loaded_model.close)
            scorer, source = spec.create_scorer(loaded_model), _create_source(files, loaded_model, key, slots)
            sink, start_time = sink_type(scorer.fields), time.perf_counter()

            parameters = key, slots, sink.column_names, spec.output_affecting_options
            compute_job_id = partial(_compute_job_id, files, spec.list_model_files(loaded_model), parameters)
            journal = cleanup.enter_context(Journal(output_path, compute_job_id(), sink))
            initial, shards = journal.checkpoint, source.plan_shards(files.names)
            if not (total_count := shards[-1].stop if shards else 0):
                raise InvalidArgumentError(f"{files.root / files.names[0]}: the input has no rows")
            progress(initial.next_row, total_count)
            pending_shards = [shard for shard in shards if shard.stop > initial.next_row]
            if ray is not None and pending_shards:
                create_worker = partial(_create_ray_worker, spec, source, sink_type)
                chunks = run_on_ray(ray, create_worker, pending_shards, initial.next_row, spec.uses_gpu)
            else:
                thread_count = _choose_thread_count(spec)
                chunks = ShardWorker(source, scorer, sink, thread_count).run_shards(pending_shards, initial.next_row)
            for chunk in cleanup.enter_context(closing(chunks)):
                journal.append_chunk(chunk)
                progress(chunk.stop, total_count)
            if journal.checkpoint.next_row != total_count or compute_job_id() != initial.job_id:
                raise InvalidArgumentError("the input or the model changed while the job ran, so nothing was written")
            journal.commit_output()
            final, seconds = journal.checkpoint, time.perf_counter() - start_time
    except OSError as error:
        raise InvalidArgumentError(f"{error.filename or output_path}: {error.strerror or error}") from error
    return Summary(
        final.row_count, final.failed_count, final.first_error, initial.row_count, seconds, files.skipped_names
    )


def _choose_thread_count(spec: ScorerSpec) -> int:
    default_count = min(get_cpu_budget(), _MAX_GPU_THREAD_COUNT) if spec.uses_gpu else get_cpu_budget()
    return spec.options.get("threads") or default_count


def _create_ray_worker(spec: ScorerSpec, source: DatasetSource, sink_type: type[Sink]) -> ShardWorker:
    """Ray shows an actor only the GPU that it reserved, so an index in `device` does not apply."""
    scorer = spec.create_scorer(spec.load_model(threads=1, device="cuda" if spec.uses_gpu else "cpu"))
    return ShardWorker(source, scorer, sink_type(scorer.fields), 1)


def _create_source(
    files: DatasetFiles, model: Model | Pipeline, key: str | None, slots: Sequence[str] | None
) -> DatasetSource:
    if slots and files.format != "multislot":
        raise InvalidArgumentError(f"slots applies only to MultiSlot text, but the input's format is {files.format}")
    column_names = [spec.name for spec in model.inputs] if isinstance(model, Model) else PipelineScorer.column_names
    if files.format == "parquet":
        return ParquetSource(files.root, column_names, key)
    if files.format == "jsonl":
        return TextSource(files.root, column_names, key, JsonLineParser(column_names, key))
    if files.format == "images":
        if key is not None:
            raise InvalidArgumentError(f"key is {key!r}, but images have no columns; an image's key is its path")
        return ImageFileSource(files.root, column_names, None)
    if not isinstance(model, Model):
        raise InvalidArgumentError("a pipeline needs images, or Parquet or JSON Lines with the column 'image'")
    return TextSource(files.root, column_names, key, MultiSlotParser(model.inputs, slots, key))


def _check_output_path(output_path: Path, input_paths: Sequence[Path], files: DatasetFiles) -> None:
    if (output_path.exists() and not output_path.is_file()) or not output_path.parent.is_dir():
        raise InvalidArgumentError(
            f"cannot write {output_path}: it is not a regular file, or its parent directory does not exist"
        )
    is_input_file = output_path.exists() and any(output_path.samefile(files.root / name) for name in files.names)
    if is_input_file or any(output_path.is_relative_to(path.resolve()) for path in input_paths):
        raise InvalidArgumentError(f"cannot write {output_path}: it is an input file, or inside an input directory")


def _compute_job_id(files: DatasetFiles, model_files: Iterable[Path], parameters: object) -> str:
    """Differs between two jobs whose results must not be mixed.

    A checkpoint stores it, so any change to what is hashed, or to its repr, stops older jobs from resuming.
    """
    digest = hashlib.sha256(repr((files.format, parameters)).encode())
    for directory, names in ((files.root, files.names), *((file.parent, [file.name]) for file in model_files)):
        for name in names:
            file_stat = os.stat(os.path.join(directory, name))
            digest.update(ascii((name, file_stat.st_size, file_stat.st_mtime_ns)).encode())
    return digest.hexdigest()
