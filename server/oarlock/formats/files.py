"""Finds the files of a model in a directory. File names select the candidates, and content determines the format."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from oarlock.formats.decoding import decode_program_file, list_stored_variables
from oarlock.formats.errors import add_path_to_errors
from oarlock.formats.hub import local_path
from oarlock_client.errors import ModelLoadError

_SNIFF_BYTES = 4096
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_PIR_MAGIC = re.compile(rb'"magic"\s*:\s*"pir"')
# The protobuf encoding of block 0: its tag and length, index 0, and the tag of its parent field.
_PROGRAM_START = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10")
# A weight record: version 0, then a 64-bit count of LoD levels or rows that is below 2**32.
_RECORD_START = re.compile(rb"\0{4}.{4}\0{4}", re.DOTALL)
_COMBINED_WEIGHTS_NAMES = ("__params__", "params")


@dataclass(frozen=True)
class ModelFiles:
    """A program file and its weights files: one combined file, one file per tensor, or none."""

    program: Path
    weights: tuple[Path, ...]
    format: str  # "fluid", "pdmodel" or "pir"

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.program, *self.weights)


def find_model_files(path: str | os.PathLike[str]) -> ModelFiles | None:
    """The files of the model at `path`, a directory or a program file, or None if there is no model.

    Corrupt files are still returned, so that reading them reports the fault. Raises ModelLoadError if the directory
    contains several different models.
    """
    path = local_path(path)
    with add_path_to_errors(path):
        if path.is_dir():
            files = _list_files(path)
            programs = _find_programs(files)
            if len(programs) > 1:
                programs = [_select_program(programs)]
        elif path.is_file():
            files = _list_files(path.parent)
            programs = _find_programs([path]) or [
                path for program in _find_programs(files) if program.name == path.name
            ]
        else:
            return None
        if not programs:
            return None
        return ModelFiles(programs[0], _find_weights(programs[0], files), _detect_format(programs[0]))


def _list_files(directory: Path) -> list[Path]:
    """Regular files and links to them, except hidden files, which archivers, editors and copy tools create."""
    with os.scandir(directory) as entries:
        return sorted(directory / entry.name for entry in entries if not entry.name.startswith(".") and entry.is_file())


def _find_programs(files: list[Path]) -> list[Path]:
    json_files = _filter_by_suffix(files, ".json")
    protobuf_files = _filter_by_suffix(files, ".pdmodel") + [file for file in files if file.name.lower() == "__model__"]
    if programs := protobuf_files + [file for file in json_files if _is_pir(file)]:
        return programs
    if programs := [file for file in files if _PROGRAM_START.match(_read_header(file)) or _is_pir(file)]:
        return programs
    stems = {file.stem.lower() for file in _filter_by_suffix(files, ".pdiparams")}
    return [file for file in json_files if file.stem.lower() in stems]  # truncated before the magic string


def _select_program(programs: list[Path]) -> Path:
    """Select the PIR program, as Paddle 3 does, if `programs` are one model in two formats. Otherwise raise."""
    program_by_format = {_detect_format(program): program for program in programs}
    stems = {program.stem.lower() for program in programs}
    qualifier = ""
    if len(programs) == 2 and program_by_format.keys() == {"pir", "pdmodel"} and len(stems) == 1:
        first_weights, second_weights = (
            [(var.name, var.dtype, var.shape) for var in list_stored_variables(decode_program_file(program, format))]
            for format, program in program_by_format.items()
        )
        if first_weights == second_weights:
            return program_by_format["pir"]
        # Weight records have no names, so the wrong program might load them without an error.
        qualifier = " that declare different weights"
    raise ModelLoadError(
        f"the directory contains {len(programs)} programs ({_join_names(programs)}){qualifier}; "
        "pass the path of one program file, or move each model to its own directory"
    )


def _find_weights(program: Path, files: list[Path]) -> tuple[Path, ...]:
    other_files = [file for file in files if file.name != program.name]
    combined_files = _filter_by_suffix(other_files, ".pdiparams")
    exact_matches = [file for file in combined_files if file.stem == program.stem]
    loose_matches = [file for file in combined_files if file.stem.lower() == program.stem.lower()]
    if not loose_matches:
        other_stems = {file.stem.lower() for file in _find_programs(other_files)} if combined_files else set()
        loose_matches = [file for file in combined_files if file.stem.lower() not in other_stems]
    fluid_matches = [file for file in other_files if file.name.lower() in _COMBINED_WEIGHTS_NAMES]
    candidates = exact_matches or loose_matches or fluid_matches
    if len(candidates) > 1:
        raise ModelLoadError(
            f"{program.name} has several candidate weights files ({_join_names(candidates)}); keep only one"
        )
    if candidates:
        return tuple(candidates)
    return tuple(file for file in other_files if file not in combined_files and _RECORD_START.match(_read_header(file)))


def _detect_format(program: Path) -> str:
    header, suffix = _read_header(program), program.suffix.lower()
    if not _PROGRAM_START.match(header) and (_JSON_START.match(header) or suffix == ".json"):
        return "pir"
    return "pdmodel" if suffix == ".pdmodel" else "fluid"


def _is_pir(file: Path) -> bool:
    """The magic string is in one of two top-level keys: near the start or, if a tool reordered them, near the end."""
    with file.open("rb") as stream:
        header = stream.read(_SNIFF_BYTES)
        if not _JSON_START.match(header):
            return False
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _SNIFF_BYTES))
        return _PIR_MAGIC.search(header + stream.read()) is not None


def _read_header(file: Path) -> bytes:
    with file.open("rb", buffering=0) as stream:
        return stream.read(64)


def _filter_by_suffix(files: Iterable[Path], suffix: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() == suffix]


def _join_names(files: Iterable[Path]) -> str:
    return ", ".join(file.name for file in files)
