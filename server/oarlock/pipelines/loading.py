"""Loads a pipeline from a directory and its settings."""

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from oarlock.config.settings_files import PATH_KEYS, SETTINGS_NAMES, read_settings_files, split_settings
from oarlock.config.tuned_file import read_tuned_program
from oarlock.formats.hub import local_path
from oarlock.pipelines.base import Pipeline
from oarlock.pipelines.exported import NAMES, ExportConfig, find_exported
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.registry import PIPELINE_KINDS, create_pipeline
from oarlock.program import Program
from oarlock_client.errors import ModelLoadError

_IMAGE_LIBRARIES = ("cv2", "PIL", "pyclipper")
_TENSOR_ONLY_KEYS = ("max_batch_size", "expose_inner_variables", "input_shapes", "warmup_shapes")


def load_pipeline(path: str | os.PathLike[str] | None = None, **settings: Any) -> Pipeline:
    """Load a directory whose `oarlock.yaml` sets `pipeline`, or a model with the config that its suite exported.

    `settings` are keys of `oarlock.yaml`, and override the file's. If they name every model, `path` may be omitted.
    """
    pipeline_path = None if path is None else local_path(path)
    if pipeline_path and not pipeline_path.exists():
        raise ModelLoadError(f"{pipeline_path}: no such file or directory")
    files = find_settings_files(pipeline_path) if pipeline_path else []
    values = read_settings_files(files)
    return assemble(pipeline_path, (values if "pipeline" in values else runtime_values(values)) | settings, files)


def runtime_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a tensor model that also apply to its pipeline."""
    return {key: value for key, value in values.items() if key not in _TENSOR_ONLY_KEYS}


def find_settings_files(model_path: Path) -> list[Path]:
    """For a version directory, the parent's file precedes the version's own, as in the server."""
    directory = model_path if model_path.is_dir() else model_path.parent
    absolute_directory = Path(os.path.abspath(directory))
    directories = [absolute_directory.parent, directory] if is_version(absolute_directory) else [directory]
    return [file for parent in directories for file in sorted(parent.glob("*")) if file.name.lower() in SETTINGS_NAMES]


def is_version(directory: Path) -> bool:
    return directory.name.isascii() and directory.name.isdecimal()


def named_paths(files: Sequence[Path]) -> dict[str, Path]:
    """The local models and dictionaries that `files` name, whether or not they exist. Nothing is downloaded."""
    return {key: value for key, value in read_settings_files(files).items() if isinstance(value, Path)}


def refuse_stray_keys(values: Mapping[str, Any], files: Sequence[Path]) -> None:
    """Reject a pipeline's key among `values` that do not set `pipeline`."""
    for key in values:
        if kinds := [name for name, kind in PIPELINE_KINDS.items() if key in kind.settings_type.model_fields]:
            raise ModelLoadError(
                f"{files[-1]}: {key!r} is a pipeline setting, but `pipeline` is not set; "
                f"add `pipeline: {kinds[0]}` or another kind"
            )


def assemble(
    path: Path | None,
    values: Mapping[str, Any],
    files: Sequence[Path] = (),
    read: tuple[Program, ExportConfig] | None = None,
) -> Pipeline:
    """Load a pipeline from the `values` of the settings `files`. `read` is the model at `path`, if already read."""
    if missing_libraries := [name for name in _IMAGE_LIBRARIES if not find_spec(name)]:
        raise ModelLoadError(f"pipelines need {missing_libraries[0]}; install Oarlock with its `images` extra")
    values = {
        key: local_path(value) if key in PATH_KEYS and isinstance(value, str | os.PathLike) else value
        for key, value in values.items()
    }
    error_paths = files or [path or Path("settings")]
    for key in PATH_KEYS:
        if isinstance(values.get(key), Path) and not os.path.exists(values[key]):
            raise ModelLoadError(f"{values[key]}: no such file or directory, but the setting `{key}` names it")
    kind = str(values.pop("pipeline", "auto")).strip().lower()
    model_path = values["model"] if isinstance(values.get("model"), Path) else path
    if kind == "auto":
        kind = _infer_kind(read[1] if read else find_exported(model_path) if model_path else None, model_path)
    if kind not in PIPELINE_KINDS:
        raise ModelLoadError(
            f"{error_paths[-1]}: unknown pipeline {kind!r}; the kinds are auto, {', '.join(PIPELINE_KINDS)}"
        )
    settings, options = split_settings(PIPELINE_KINDS[kind].settings_type, values, error_paths)

    def read_model(source_path: Path | None) -> ModelSource:
        if (source_path := source_path or path) is None:
            raise ModelLoadError(f"a {kind} pipeline needs a path or the setting `model`")
        program, export_config = read or (read_tuned_program(source_path, options), find_exported(source_path))
        return ModelSource(source_path, program, export_config, options)

    pipeline = create_pipeline(kind, settings, read_model)
    pipeline.max_pixels = settings.max_pixels
    pipeline.configured_paths = [value for key in PATH_KEYS if (value := getattr(settings, key, None))]
    return pipeline


def _infer_kind(export_config: ExportConfig | None, model_path: Path | None) -> str:
    if export_config is None:
        raise ModelLoadError(
            f"{model_path or 'settings'}: the model has no image preprocessing config; "
            f"expected one of {', '.join(NAMES)}, or `pipeline` in oarlock.yaml"
        )
    with export_config.add_path_to_errors():
        return export_config.pipeline_kind
