"""Oarlock runs PaddlePaddle inference programs on CPUs, without Paddle."""

from oarlock.formats import read_program, write_program
from oarlock.ops import Builder, TensorType, Unsupported, Value, kernel, lowers
from oarlock.program import Array, LoDTensor, Program, SelectedRows
from oarlock.runtime import Executor, Model, Scope, load, with_feed_fetch
from oarlock_client.errors import OarlockError

__all__ = [
    "Array",
    "Builder",
    "Executor",
    "LoDTensor",
    "Model",
    "OarlockError",
    "Program",
    "Scope",
    "SelectedRows",
    "TensorType",
    "Unsupported",
    "Value",
    "kernel",
    "load",
    "lowers",
    "read_program",
    "with_feed_fetch",
    "write_program",
]
