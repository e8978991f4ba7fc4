"""Reads a validated Program and its weights from a path."""

import os

from oarlock.formats.decoding import decode_program_file
from oarlock.formats.files import find_model_files
from oarlock.formats.weights import read_weights
from oarlock.program import Program
from oarlock_client.errors import ModelLoadError


def read_program(path: str | os.PathLike[str], *, weights: bool = True) -> Program:
    """Read the model at `path`, a model directory or a program file. Any failure raises ModelLoadError."""
    files = find_model_files(path)
    if files is None:
        raise ModelLoadError(f"{path}: {_describe_missing_model(path)}")
    program = decode_program_file(files.program, files.format)
    if weights:
        read_weights(program, files)
    return program


def _describe_missing_model(path: str | os.PathLike[str]) -> str:
    if os.path.isdir(path):
        return "the directory contains no Paddle model; expected a .pdmodel, a PIR .json or a __model__ file"
    if not os.path.exists(path):
        return "no such file or directory"
    if not os.path.getsize(path):
        return "the file is empty"
    return "the file is not a Paddle program: its first bytes match neither PIR JSON nor a ProgramDesc"
