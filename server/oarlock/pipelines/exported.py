"""The config file that Paddle's suites export beside a model, and the processing steps that it lists."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import yaml
from pydantic import ValidationError, validate_call

from oarlock.config.settings_files import format_validation_error
from oarlock_client.errors import ModelLoadError

T = TypeVar("T")

NAMES = ("inference.yml", "infer_cfg.yml", "deploy.yaml")

_FILE_STEMS = [Path(name).stem for name in NAMES]
_KIND_BY_POSTPROCESS_STEP = {
    "Topk": "classification",
    "DBPostProcess": "text_detection",
    "CTCLabelDecode": "text_recognition",
    "TableLabelDecode": "table_structure",
}
_YamlLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # a recogniser's file has 18,000 lines


@dataclass(frozen=True)
class ProcessingStep:
    name: str
    arguments: Mapping[str, Any]

    def call_handler(self, handlers: Mapping[str, Callable[..., T]], *positional_arguments: Any) -> T:
        """Call `handlers[name]` with the step's arguments. An argument that it does not declare is rejected."""
        if self.name not in handlers:
            raise ModelLoadError(
                f"the step {self.name!r} is not supported; the supported steps are {', '.join(sorted(handlers))}"
            )
        try:
            return _add_argument_validation(handlers[self.name])(*positional_arguments, **self.arguments)
        except ValidationError as error:
            raise ModelLoadError(
                f"the step {self.name!r} has unsupported arguments: {format_validation_error(error)}"
            ) from None


@dataclass(frozen=True)
class ExportConfig:
    """It is read with its model, and parsed only when a pipeline is created, which may be much later."""

    path: Path
    content: bytes

    @classmethod
    def read_file(cls, path: Path) -> Self:
        try:
            return cls(path, path.read_bytes())
        except OSError as error:
            raise ModelLoadError(f"{path}: {error.strerror}") from None

    @functools.cached_property
    def document(self) -> dict[str, Any]:
        document = yaml.load(self.content, _YamlLoader)
        if not isinstance(document, dict):
            raise ValueError("expected lines of the form 'key: value'")
        return document

    @property
    def pipeline_kind(self) -> str:
        if "Deploy" in self.document:
            return "segmentation"
        if "Preprocess" in self.document:
            return "detection"
        if (name := self.postprocess_step.name) not in _KIND_BY_POSTPROCESS_STEP:
            raise ModelLoadError(
                f"the step {name!r} is not supported; the supported steps are {', '.join(_KIND_BY_POSTPROCESS_STEP)}"
            )
        return _KIND_BY_POSTPROCESS_STEP[name]

    @property
    def model_name(self) -> str:
        """Only PaddleX and PaddleOCR 3 write it."""
        return str((self.document.get("Global") or {}).get("model_name", ""))

    @property
    def preprocess_steps(self) -> list[ProcessingStep]:
        document = self.document
        if "PreProcess" in document:
            entries = document["PreProcess"]["transform_ops"]
            return [ProcessingStep(name, arguments or {}) for entry in entries for name, arguments in entry.items()]
        entries = document["Deploy"]["transforms"] if "Deploy" in document else document["Preprocess"]
        return [ProcessingStep(entry["type"], _omit_key(entry, "type")) for entry in entries or ()]

    @property
    def postprocess_step(self) -> ProcessingStep:
        section = self.document.get("PostProcess")
        if not section:
            raise ModelLoadError("the file has no PostProcess section, so the model takes only tensors")
        if "name" in section:
            return ProcessingStep(section["name"], _omit_key(section, "name"))
        names = [name for name in section if name != "main_indicator"]
        if len(names) > 1:
            raise ModelLoadError(f"the step {next(name for name in names if name != 'Topk')!r} is not supported")
        return ProcessingStep(names[0], section[names[0]] or {})

    @contextmanager
    def add_path_to_errors(self) -> Iterator[None]:
        """Convert any error in the document's structure to a ModelLoadError that names the file."""
        try:
            yield
        except KeyError as error:
            raise ModelLoadError(f"{self.path}: the key {error} is missing") from None
        except (ModelLoadError, yaml.YAMLError, ValueError, TypeError, AttributeError, IndexError) as error:
            raise ModelLoadError(f"{self.path}: {error}") from None


def find_exported(model_path: Path) -> ExportConfig | None:
    """`model_path` is a model's directory or its program file."""
    directory = model_path if model_path.is_dir() else model_path.parent
    files = sorted(directory.glob("*"))
    for stem in _FILE_STEMS:
        for file in files:
            if file.name.lower() in (f"{stem}.yml", f"{stem}.yaml"):
                return ExportConfig.read_file(file)
    return None


def _omit_key(mapping: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name != key}


@functools.cache
def _add_argument_validation(function: Callable[..., T]) -> Callable[..., T]:
    return validate_call(config={"arbitrary_types_allowed": True, "coerce_numbers_to_str": True})(function)
