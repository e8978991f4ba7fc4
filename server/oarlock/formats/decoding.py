"""Decodes a program file into a validated Program, and lists the weights that it declares."""

from pathlib import Path

from oarlock.formats.errors import add_path_to_errors
from oarlock.formats.pir import decode_pir
from oarlock.formats.program_desc import decode_program
from oarlock.formats.validation import validate_program
from oarlock.program import Program, Var, VarKind


def decode_program_file(path: Path, format: str) -> Program:
    with add_path_to_errors(path):
        program = (decode_pir if format == "pir" else decode_program)(path.read_bytes())
        program.format = format
        validate_program(program)
    return program


def list_stored_variables(program: Program) -> list[Var]:
    """The variables that have a weight record, in the order of a combined weights file: lexicographic by name."""
    variables = {
        var.name: var
        for block in reversed(program.blocks)
        for var in block.vars.values()
        if var.persistable and var.kind in (VarKind.TENSOR, VarKind.SELECTED_ROWS)
    }
    return [variables[name] for name in sorted(variables)]
