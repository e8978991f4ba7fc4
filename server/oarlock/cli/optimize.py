"""`oarlock optimize`."""

from pathlib import Path
from typing import Annotated

import typer

from oarlock.analysis.export import export_onnx, export_program
from oarlock.cli import common
from oarlock.formats import write_program
from oarlock.runtime import load


def command(
    model: common.ModelPath,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new or empty directory.")],
    onnx: Annotated[bool, typer.Option("--onnx", help="Also write model.onnx. The model must be one region.")] = False,
    disable_pass: common.DisabledPasses = None,
) -> None:
    """Write the program after the passes, for Oarlock to load."""
    disabled_passes = disable_pass or ()
    extra_files = {}
    if onnx:  # with one engine, only ops without an ONNX lowering split a model into regions
        with load(model, "onnxruntime", disabled_passes=disabled_passes, tuned=False, warm_up=False) as loaded_model:
            extra_files["model.onnx"] = export_onnx(loaded_model).SerializeToString()
    with load(model, "onednn", disabled_passes=disabled_passes, tuned=False, warm_up=False) as loaded_model:
        write_program(export_program(loaded_model), out, extra_files)
        op_counts = loaded_model.op_counts
    common.print_line(f"Wrote {out}: {op_counts['loaded']} ops became {op_counts['optimised']}")
