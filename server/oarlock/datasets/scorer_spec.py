"""A picklable description of a job's model, from which the driver and each Ray actor load their own copy."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from oarlock.config.settings_files import parse_runtime_options, read_settings_files
from oarlock.datasets.scorers import ModelScorer, PipelineScorer, Scorer
from oarlock.formats import find_model_files
from oarlock.formats.hub import local_path
from oarlock.pipelines import Pipeline, load_pipeline
from oarlock.pipelines.exported import NAMES
from oarlock.pipelines.loading import find_settings_files
from oarlock.program import HOST, Device
from oarlock.runtime import Model, Options, load
from oarlock_client.errors import InvalidArgumentError, ModelLoadError

_SERVING_ONLY_KEYS = ("max_batch_size", "expose_inner_variables")


@dataclass(frozen=True)
class ScorerSpec:
    path: Path
    options: Mapping[str, Any]
    is_pipeline: bool
    uses_gpu: bool
    fetch: Sequence[str] | None
    batch_size: int | None

    @classmethod
    def from_arguments(
        cls,
        model: str | os.PathLike[str] | Model,
        options: Mapping[str, Any],
        input_format: str,
        fetch: Sequence[str] | None,
        batch_size: int | None,
    ) -> Self:
        if isinstance(model, Model):
            if model.path is None or options or input_format == "images":
                raise InvalidArgumentError(
                    "a Model must come from oarlock.load, and takes neither options nor images; "
                    "pass the model's directory instead"
                )
            return cls(
                model.path, vars(model.options), False, Device.parse(model.options.device) != HOST, fetch, batch_size
            )
        path = local_path(model).absolute()
        if not path.exists():
            raise ModelLoadError(f"{model}: no such file or directory")
        settings = read_settings_files(settings_files := find_settings_files(path))
        uses_gpu = Device.parse(options.get("device", settings.get("device", Options.device))) != HOST
        if input_format == "images" or "pipeline" in settings:
            if fetch or batch_size:
                raise InvalidArgumentError("fetch and batch_size do not apply to a pipeline")
            return cls(path, options, True, uses_gpu, None, None)
        runtime_settings = {key: value for key, value in settings.items() if key not in _SERVING_ONLY_KEYS}
        file_options = parse_runtime_options(runtime_settings, settings_files)
        return cls(path, {**file_options, **options}, False, uses_gpu, fetch, batch_size)

    def load_model(self, **overrides: Any) -> Model | Pipeline:
        loader: Callable[..., Model | Pipeline] = load_pipeline if self.is_pipeline else load
        return loader(self.path, **{**self.options, **overrides})

    def create_scorer(self, model: Model | Pipeline) -> Scorer:
        return ModelScorer(model, self.fetch, self.batch_size) if isinstance(model, Model) else PipelineScorer(model)

    @property
    def output_affecting_options(self) -> list[tuple[str, Any]]:
        """A pipeline's settings and `input_shapes`. The other runtime options, such as `device`, affect only speed."""
        speed_options = {field.name for field in fields(Options)} - {"input_shapes"}
        return sorted((key, value) for key, value in self.options.items() if key not in speed_options and value != {})

    def list_model_files(self, model: Model | Pipeline) -> list[Path]:
        """Every file that was read to load `model`."""
        files: list[Path] = []
        for path in (self.path, *getattr(model, "configured_paths", ())):
            is_model = path.is_dir() or path == self.path  # otherwise a dictionary
            if is_model and (model_files := find_model_files(path)):
                files += model_files.paths
            elif path.is_file():
                files.append(path)
            files += [*find_settings_files(path), *(path / name for name in NAMES if (path / name).exists())]
        return files
