"""The file in which `oarlock tune` saves a model's precision, and whether this machine can use that precision."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError, model_validator

from oarlock.config.options import Options
from oarlock.config.settings_files import format_validation_error
from oarlock.engines import select_engines
from oarlock.formats import find_model_files, read_program
from oarlock.formats.files import ModelFiles
from oarlock.program import Program
from oarlock.program.precision import LowerPrecision, Precision
from oarlock_client.errors import ModelLoadError

log = logging.getLogger("oarlock.runtime")

FILE_NAME = "oarlock.tuned.json"
FORMAT_VERSION = 1


class ModelHashes(BaseModel):
    program_sha256: str
    weights_sha256: str  # of the weight files, concatenated in the order of their names

    @classmethod
    def from_files(cls, files: ModelFiles) -> Self:
        return cls(
            program_sha256=_compute_sha256([files.program]), weights_sha256=_compute_sha256(sorted(files.weights))
        )


class TunedFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format_version: Literal[1] = 1
    model: ModelHashes
    precision: Precision
    layers: list[str]
    ranges: dict[str, tuple[FiniteFloat, FiniteFloat]] = {}
    evidence: dict[str, Any] = {}  # the measurements; informational only

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if empty_names := [name for name, (low, high) in self.ranges.items() if not low < high]:
            raise ValueError(f"the range of {empty_names[0]!r} is empty")
        return self

    @property
    def choice(self) -> LowerPrecision:
        return LowerPrecision(self.precision, frozenset(self.layers), self.ranges)

    @classmethod
    def read_file(cls, path: Path) -> Self:
        try:
            document = json.loads(path.read_bytes())
            version = document.get("format_version") if isinstance(document, dict) else None
            if type(version) is not int:
                raise ValueError("the file has no format_version")
            if version > FORMAT_VERSION:
                raise ValueError(f"format_version is {version}, but this Oarlock supports at most {FORMAT_VERSION}")
            return cls.model_validate(document)
        except (OSError, ValueError, RecursionError) as error:
            cause = (
                format_validation_error(error)
                if isinstance(error, ValidationError)
                else getattr(error, "strerror", error)
            )
            raise ModelLoadError(f"{path}: {cause}; tune the model again, or set `tuned` to false") from None


def read_tuned_program(path: str | os.PathLike[str], options: Mapping[str, Any]) -> Program:
    """The program at `path`, with its tuned precision if the hashes match. `options` are those of `load`."""
    program = read_program(path)
    files = find_model_files(path) if options.get("tuned", Options.tuned) else None
    if files and (file := files.program.with_name(FILE_NAME)).exists():
        tuned = TunedFile.read_file(file)
        if tuned.model != ModelHashes.from_files(files):
            log.warning("%s is ignored: its hashes do not match the program or the weights", file)
        elif reason := get_unsupported_reason(tuned.precision, Options(**options)):
            log.warning("%s chooses %s, but %s, so the model runs in float32", file, tuned.precision, reason)
        else:
            log.info("%s runs %d layers in %s", file, len(tuned.layers), tuned.precision)
            program.lower_precision = tuned.choice
    return program


def get_active_precision(program: Program, options: Options) -> LowerPrecision | None:
    choice = program.lower_precision
    return choice if choice and options.tuned and not get_unsupported_reason(choice.precision, options) else None


def get_unsupported_reason(precision: Precision, options: Options) -> str | None:
    """Why `precision` is unavailable with these options on this machine, or None."""
    return select_engines(options.engine, options.device).preferred.get_unsupported_precision_reason(precision)


def _compute_sha256(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        try:
            with file.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
        except OSError as error:
            raise ModelLoadError(f"{file}: {error.strerror}") from None
    return digest.hexdigest()
