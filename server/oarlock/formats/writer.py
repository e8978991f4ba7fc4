"""Saves a Program as a .pdmodel and a .pdiparams file."""

import os
from collections.abc import Mapping
from pathlib import Path

from oarlock.formats.decoding import list_stored_variables
from oarlock.formats.errors import add_path_to_errors
from oarlock.formats.program_desc import encode_program
from oarlock.formats.records import write_record
from oarlock.formats.validation import validate_program
from oarlock.program import Program, SelectedRows, TensorArray, VarKind
from oarlock.system.atomic_files import open_synced, replace_atomically
from oarlock_client.errors import ModelLoadError


def write_program(program: Program, directory: str | os.PathLike[str], extra_files: Mapping[str, bytes] = {}) -> None:
    """Atomically create `directory` with model.pdmodel, model.pdiparams and `extra_files` (content by file name).

    An existing directory is replaced if it is empty, and rejected otherwise.
    """
    target = Path(os.path.realpath(directory))
    with add_path_to_errors(Path(directory)):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise ModelLoadError("already exists; the output directory must be new or empty")
        validate_program(program)
        target.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(target) as temporary_directory:
            temporary_directory.mkdir()
            for name, content in {**extra_files, "model.pdmodel": encode_program(program)}.items():
                with open_synced(temporary_directory / name) as stream:
                    stream.write(content)
            _write_weights(program, temporary_directory / "model.pdiparams")


def _write_weights(program: Program, path: Path) -> None:
    variables = list_stored_variables(program)
    if not variables:
        return
    with open_synced(path) as stream:
        for var in variables:
            value = program.weights.get(var.name)
            is_sparse = var.kind is VarKind.SELECTED_ROWS
            if value is None or isinstance(value, TensorArray) or isinstance(value, SelectedRows) != is_sparse:
                raise ModelLoadError(f"the persistable variable {var.name!r} has no {var.kind.value} value to save")
            write_record(stream, value)
