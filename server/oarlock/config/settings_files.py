"""Reads and validates a model's settings, from the `oarlock.yaml` beside it."""

import difflib
import functools
import operator
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import yaml
from pydantic import BaseModel, ByteSize, ValidationError, create_model

from oarlock.config.options import Options
from oarlock.formats.hub import is_on_hub
from oarlock_client.errors import ModelLoadError, OarlockError

S = TypeVar("S", bound=BaseModel)

SETTINGS_NAMES = ("oarlock.yaml", "oarlock.yml")
PATH_KEYS = ("model", "det", "rec", "cls", "table", "dictionary")

_NULL_TAG = "tag:yaml.org,2002:null"


def _convert_type_for_yaml(hint: Any) -> Any:
    if get_origin(hint) is UnionType:
        return functools.reduce(operator.or_, map(_convert_type_for_yaml, get_args(hint)))
    return list[str] if hint == Collection[str] else hint


_RUNTIME_FIELDS: dict[str, Any] = {
    key: (ByteSize if key.endswith("_bytes") else _convert_type_for_yaml(hint), None)
    for key, hint in get_type_hints(Options).items()
}
_RuntimeSettings = create_model("RuntimeSettings", **_RUNTIME_FIELDS)
_EmptySettings = create_model("EmptySettings")


def read_settings_files(files: Sequence[Path]) -> dict[str, Any]:
    """A later file's keys override an earlier one's. A local path becomes a Path, relative to its own file."""
    values: dict[str, Any] = {}
    for file in files:
        try:
            values |= _parse_settings(file.read_bytes(), file.parent)
        except (OSError, yaml.YAMLError, ValueError, RecursionError) as error:
            raise ModelLoadError(f"{file}: {error}") from None
    return values


def split_settings(
    settings_type: type[S], values: Mapping[str, Any], files: Sequence[Path]
) -> tuple[S, dict[str, Any]]:
    """Validate `values`. Returns the keys that `settings_type` declares, and the others as arguments of `load`."""
    runtime_keys = _RuntimeSettings.model_fields.keys()
    location = ", ".join(map(str, files))
    known_keys = runtime_keys | settings_type.model_fields.keys()
    if unknown_keys := [key for key in values if key not in known_keys]:
        raise ModelLoadError(f"{location}: {format_unknown_key(unknown_keys[0], known_keys)}")
    runtime_values = {key: value for key, value in values.items() if key in runtime_keys}
    try:
        options = _RuntimeSettings.model_validate(runtime_values).model_dump(exclude_unset=True)
        Options(**options)
        settings = settings_type.model_validate(
            {key: value for key, value in values.items() if key in settings_type.model_fields}
        )
    except ValidationError as error:
        raise ModelLoadError(f"{location}: {format_validation_error(error)}") from None
    except OarlockError as error:
        raise ModelLoadError(f"{location}: {error}") from None
    return settings, options


def parse_runtime_options(values: Mapping[str, Any], files: Sequence[Path]) -> dict[str, Any]:
    """As `split_settings`, for `values` that may contain only runtime options."""
    return split_settings(_EmptySettings, values, files)[1]


def format_unknown_key(key: str, known_keys: Iterable[str]) -> str:
    names = sorted(known_keys)
    close_matches = difflib.get_close_matches(key, names, n=1, cutoff=0.75)
    hint = f"did you mean {close_matches[0]!r}?" if close_matches else f"the settings are {', '.join(names)}"
    return f"unknown setting {key!r}; {hint}"


def format_validation_error(error: ValidationError) -> str:
    """The first few errors, without the values, which may be secrets or a client's data."""
    messages = []
    for detail in error.errors(include_input=False, include_url=False)[:5]:
        field_path = ".".join(map(str, detail["loc"]))
        message = detail["msg"].removeprefix("Value error, ")
        messages.append(f"{field_path}: {message}" if field_path else message)
    return "; ".join(messages)


def _parse_settings(content: bytes, directory: Path) -> dict[str, Any]:
    root = yaml.compose(content, yaml.SafeLoader)
    if root is None or root.tag == _NULL_TAG:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("expected lines of the form 'key: value'")
    keys = [str(key.value).lower() for key, _ in root.value]
    if duplicate_keys := sorted({key for key in keys if keys.count(key) > 1}):
        raise ValueError(f"{', '.join(duplicate_keys)} is set more than once")
    document = yaml.constructor.SafeConstructor().construct_document(root)
    values = {str(key).lower(): value for key, value in document.items()}
    if "cache_dir" in values:  # cached graphs are trusted like code, and this file may have been downloaded
        raise ValueError("a model's settings file cannot set cache_dir; set OARLOCK_CACHE_DIR")
    if isinstance(values.get("engine"), str):
        values["engine"] = values["engine"].lower()
    for key_node, node in root.value:
        key = str(key_node.value).lower()
        if key in ("labels", *PATH_KEYS) and values.get(key) is not None:
            # Parsed as strings: YAML would convert `no` to False, and `010` to 8.
            values[key] = text = yaml.constructor.BaseConstructor().construct_document(node)
            if key in PATH_KEYS and isinstance(text, str) and not is_on_hub(text):
                values[key] = directory / os.path.expanduser(text)
    return values
