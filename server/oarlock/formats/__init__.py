"""Reads Paddle's three file formats into one Program, and writes a Program as a .pdmodel."""

from oarlock.formats.files import ModelFiles, find_model_files
from oarlock.formats.reader import read_program
from oarlock.formats.writer import write_program

__all__ = ["ModelFiles", "find_model_files", "read_program", "write_program"]
