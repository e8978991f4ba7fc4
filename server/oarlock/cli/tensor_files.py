"""Reads feeds from .npy and .npz files, and writes results. In a .npz, `lod/NAME/k` is level k of NAME's LoD."""

import itertools
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oarlock.cli.common import open_output_file
from oarlock.program import Array, LoDTensor, Tensor
from oarlock_client.errors import InvalidArgumentError

TENSOR_SUFFIXES = (".npy", ".npz")


class InputFile(NamedTuple):
    name: str | None
    path: Path

    @classmethod
    def from_argument(cls, text: str) -> "InputFile":
        """`NAME=FILE` or `FILE`. If `text` is an existing path, it is not split at "="."""
        name, separator, path = text.partition("=")
        return cls(name, Path(path).expanduser()) if separator and not os.path.exists(text) else cls(None, Path(text))


def read_feeds(files: Iterable[InputFile], input_names: Sequence[str]) -> dict[str, Tensor]:
    feeds: dict[str, Tensor] = {}
    for file in files:
        for name, tensor in _assign_input_names(file, _read_tensor_file(file.path), input_names).items():
            if name in feeds:
                raise InvalidArgumentError(f"{file.path}: the input {name!r} is given twice")
            feeds[name] = tensor
    return feeds


def check_tensor_suffix(path: Path) -> None:
    if path.suffix.lower() not in TENSOR_SUFFIXES:
        raise InvalidArgumentError(f"cannot write {path}: the name must end in .npy or .npz")


def write_results(path: Path, results: Mapping[str, Tensor]) -> None:
    entries = {name: np.asarray(tensor) for name, tensor in results.items()}
    for name, tensor in results.items():
        entries |= {
            f"lod/{name}/{level}": np.array(offsets) for level, offsets in enumerate(getattr(tensor, "lod", ()))
        }
    is_npy = path.suffix.lower() == ".npy"
    if is_npy and len(entries) > 1:
        raise InvalidArgumentError(f"a .npy file stores one array, but there are {list(entries)}; use a .npz file")
    with open_output_file(path) as stream:
        if is_npy:
            np.save(stream, next(iter(entries.values())), allow_pickle=False)
            return
        with zipfile.ZipFile(stream, "w") as archive:  # np.savez would bind an output named "file" to its parameter
            for name, array in entries.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array, allow_pickle=False)


def _assign_input_names(
    file: InputFile, content: Array | dict[str, Tensor], input_names: Sequence[str]
) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = content if isinstance(content, dict) else {"arr_0": content}
    if file.name is None and list(tensors) != ["arr_0"]:  # also the name that np.savez gives an unnamed array
        return tensors
    if len(tensors) != 1:
        raise InvalidArgumentError(
            f"{file.path} contains {list(tensors)}, so it cannot be the single input {file.name!r}"
        )
    if file.name is None and len(input_names) != 1:
        raise InvalidArgumentError(f"the model's inputs are {list(input_names)[:10]}; pass NAME={file.path}")
    return {file.name or input_names[0]: next(iter(tensors.values()))}


def _read_tensor_file(path: Path) -> Array | dict[str, Tensor]:
    try:
        with path.open("rb") as stream:
            if not stream.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("the file is neither a .npy nor a .npz file")
            stream.seek(0)
            content = np.load(stream, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else _attach_lods(dict(content))
    except (OSError, EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidArgumentError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _attach_lods(entries: dict[str, Array]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name in [name for name in entries if not name.startswith("lod/")]:
        keys = itertools.takewhile(entries.__contains__, (f"lod/{name}/{level}" for level in itertools.count()))
        data, lod = entries.pop(name), [entries.pop(key) for key in list(keys)]
        if not isinstance(data, np.ndarray):
            raise ValueError(f"{name!r} is not an array")
        tensors[name] = LoDTensor(data, lod) if lod else data
    if entries:
        raise ValueError(f"{next(iter(entries))!r} has no matching array, or a previous LoD level is missing")
    return tensors
