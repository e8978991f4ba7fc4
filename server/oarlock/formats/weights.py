"""Matches the records in a model's weights files to the variables that its program declares."""

import os
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from oarlock.formats.decoding import list_stored_variables
from oarlock.formats.errors import add_path_to_errors
from oarlock.formats.files import ModelFiles
from oarlock.formats.records import RecordReader
from oarlock.program import Array, Program, SelectedRows, Tensor, Var, VarKind
from oarlock_client.errors import ModelLoadError, OarlockError


def read_weights(program: Program, files: ModelFiles) -> None:
    """Fill `program.weights`. The data is copied, not mapped, because files may be replaced while a server runs."""
    variables = list_stored_variables(program)
    if not variables:
        return
    if len(files.weights) == 1 and all(var.name != files.weights[0].name for var in variables):
        _read_weights_file(program, files.weights[0], variables)
        return
    with add_path_to_errors(files.program):
        paths = [_get_weight_path(files.program.parent, var.name) for var in variables]
        missing_names = [var.name for var, path in zip(variables, paths, strict=True) if not os.path.isfile(path)]
        if len(missing_names) == len(variables):
            expected = "a params file" if files.format == "fluid" else f"{files.program.stem}.pdiparams"
            raise ModelLoadError(f"all {len(variables)} weights are missing; expected {expected} in the same directory")
        if missing_names:
            raise ModelLoadError(f"{len(missing_names)} weight files are missing, including {missing_names[:5]}")
    for var, path in zip(variables, paths, strict=True):
        _read_weights_file(program, path, [var])


def _get_weight_path(directory: Path, name: str) -> Path:
    """The file of the weight `name`, which must be inside `directory`. It may be a symbolic link, as in a hub cache."""
    relative_path = PurePosixPath(name)
    path = directory / relative_path
    is_safe_name = not (relative_path.is_absolute() or ".." in relative_path.parts or "\0" in name or "\\" in name)
    if not is_safe_name or (len(relative_path.parts) > 1 and not _is_inside(path.parent, directory)):
        raise ModelLoadError(f"the weight name {name!r} resolves to a path outside the model directory")
    return path


def _is_inside(path: Path, directory: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(directory))


def _read_weights_file(program: Program, path: Path, variables: list[Var]) -> None:
    with add_path_to_errors(path), path.open("rb") as stream:
        reader = RecordReader(stream)
        for var in variables:
            try:
                value = reader.read_selected_rows() if var.kind is VarKind.SELECTED_ROWS else reader.read_tensor()
                _store_weight(program, var, value)
            except OarlockError as error:
                raise ModelLoadError(f"weight {var.name!r}: {error}") from error
        if reader.remaining_bytes:
            raise ModelLoadError(
                f"{reader.remaining_bytes} bytes follow the last weight; the file belongs to another program"
            )


def _store_weight(program: Program, var: Var, value: Tensor | SelectedRows) -> None:
    data = value if isinstance(value, np.ndarray) else value.data
    if not _is_compatible(var, data):
        raise ModelLoadError(
            f"the program declares {var.dtype} {list(var.shape or ())} but the file contains "
            f"{data.dtype} {list(data.shape)}; the weights file belongs to another program"
        )
    shape = var.shape if var.kind is VarKind.SELECTED_ROWS else data.shape
    if (data.dtype, shape) != (var.dtype, var.shape):
        for block in program.blocks:
            if var.name in block.vars and block.vars[var.name].persistable:
                block.vars[var.name] = replace(var, dtype=data.dtype, shape=shape)
    program.weights[var.name] = value


def _is_compatible(var: Var, data: Array) -> bool:
    # PaddleSlim saves int8 weights under their float declarations.
    if var.dtype is not None and data.dtype != var.dtype and (data.dtype, var.dtype.kind) != (np.int8, "f"):
        return False
    # Before Paddle 2.5 a scalar had the shape [1]. A variable whose shape was never set is declared as a scalar.
    if not var.shape or (var.shape == (1,) and not data.ndim):
        return True
    first_axis = 1 if var.kind is VarKind.SELECTED_ROWS else 0
    size_pairs = zip(var.shape[first_axis:], data.shape[first_axis:], strict=False)
    return len(var.shape) == data.ndim and all(declared_size in (-1, size) for declared_size, size in size_pairs)
