"""Parses one line of JSON Lines or of Paddle's MultiSlot text into a row."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import orjson

from oarlock.program.messages import format_list
from oarlock.runtime import TensorSpec
from oarlock_client.errors import InvalidArgumentError

# The row's key if it has one, and either a cell for each column or an error message.
ParsedLine: TypeAlias = tuple[str | None, list[Any] | str]
LineParser: TypeAlias = Callable[[bytes], ParsedLine]


def find_column(name: str, column_names: Collection[str]) -> str:
    """`name` itself, or else the only column that differs from it just in case and surrounding whitespace."""
    if name in column_names:
        return name
    matches = [column for column in column_names if column.strip().casefold() == name.casefold()]
    if len(matches) != 1:
        available = format_list([repr(column)[:80] for column in column_names]) or "none"
        raise InvalidArgumentError(f"no column {name!r}, only {available}")
    return matches[0]


@dataclass(frozen=True)
class JsonLineParser:
    column_names: Sequence[str]
    key_column: str | None

    def __call__(self, line: bytes) -> ParsedLine:
        key = None
        try:
            row = orjson.loads(line)
            if type(row) is not dict:
                return None, "the line is not a JSON object; JSON Lines has one on each line"
            if self.key_column is not None:
                if type(key_value := row[find_column(self.key_column, row)]) not in (str, int):
                    return None, f"the key {self.key_column!r} must be a string or a 64-bit integer"
                key = str(key_value)
            return key, [row[find_column(name, row)] for name in self.column_names]
        except orjson.JSONDecodeError as error:
            is_json_document = line.strip() == b"{" or line.lstrip().startswith(b"[")
            hint = "; JSON Lines has one whole object on each line" if is_json_document else ""
            excerpt = _decode_text(line[error.pos : error.pos + 20])
            return None, f"the line is not JSON: {error.msg}, at column {error.colno} ({excerpt!r}){hint}"
        except InvalidArgumentError as error:
            return key, str(error)


class MultiSlotParser:
    """A line has, for each slot in order, a count and that many values, as in Paddle's MultiSlotDataFeed."""

    def __init__(self, inputs: Sequence[TensorSpec], slots: Sequence[str] | None, key_slot: str | None) -> None:
        self._slots = list(slots or [spec.name for spec in inputs])
        for name in [spec.name for spec in inputs] + ([] if key_slot is None else [key_slot]):
            if self._slots.count(name) != 1:
                raise InvalidArgumentError(f"slots must contain {name!r} exactly once, got {format_list(self._slots)}")
        self._key_index = None if key_slot is None else self._slots.index(key_slot)
        self._value_parsers = [(self._slots.index(spec.name), _select_value_parser(spec.dtype)) for spec in inputs]

    def __call__(self, line: bytes) -> ParsedLine:
        tokens, start, slot_tokens = line.split(), 0, list[list[bytes]]()
        for name in self._slots:
            if start == len(tokens):
                return self._get_key(slot_tokens), f"the line ends before the slot {name!r}"
            value_count = int(tokens[start]) if tokens[start].isdigit() and len(tokens[start]) < 10 else 0
            if not 0 < value_count < len(tokens) - start:
                first_token, remaining_count = _decode_text(tokens[start])[:20], len(tokens) - start - 1
                message = f"the slot {name!r} starts with {first_token!r}, not a count from 1 to {remaining_count}"
                return self._get_key(slot_tokens), message
            slot_tokens.append(tokens[start + 1 : (start := start + 1 + value_count)])
        key, row = self._get_key(slot_tokens), []
        if start < len(tokens):
            return key, f"the line continues after its {len(self._slots)} slot(s); set slots to the names of all slots"
        for slot_index, parse_values in self._value_parsers:
            try:
                row.append(parse_values(slot_tokens[slot_index]))
            except ValueError as error:
                return key, f"the slot {self._slots[slot_index]!r}: {error!s:.100}"
        return key, row

    def _get_key(self, slot_tokens: list[list[bytes]]) -> str | None:
        if self._key_index is None or self._key_index >= len(slot_tokens):
            return None
        return _decode_text(b" ".join(slot_tokens[self._key_index]))


def _select_value_parser(dtype: np.dtype[Any]) -> Callable[[list[bytes]], list[Any]]:
    return _parse_ids if dtype == np.int64 else _parse_integers if dtype.kind in "iub" else _parse_floats


def _parse_floats(tokens: list[bytes]) -> list[float]:
    return list(map(float, tokens))


def _parse_integers(tokens: list[bytes]) -> list[int]:
    return list(map(int, tokens))


def _parse_ids(tokens: list[bytes]) -> list[int]:
    """Paddle reads ids as uint64, and feeds their bits as int64."""
    return [value - (1 << 64) if value >> 63 == 1 else value for value in map(int, tokens)]


def _decode_text(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")
