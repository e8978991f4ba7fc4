"""Structured logs: one line for each record. Pass fields as `extra=log_fields(model=...)`."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from oarlock.serving.settings import Settings


def log_fields(**values: Any) -> dict[str, Any]:
    return {"fields": values}


class _StructuredFormatter(logging.Formatter):
    def __init__(self, as_json: bool, constant_fields: dict[str, Any]) -> None:
        super().__init__()
        self._as_json, self._constant_fields = as_json, constant_fields

    def format(self, record: logging.LogRecord) -> str:
        created_at = datetime.fromtimestamp(record.created, UTC)
        level, message = record.levelname.lower(), record.getMessage()
        fields = self._constant_fields | getattr(record, "fields", {})
        if record.exc_info:
            fields["stack"] = self.formatException(record.exc_info)
        if self._as_json:
            time = created_at.isoformat(timespec="milliseconds")
            return json.dumps({"time": time, "level": level, "logger": record.name, "message": message} | fields)
        pairs = "".join(f" {key}={value!r}" for key, value in fields.items())
        printable_message = message if message.isprintable() else repr(message)
        return f"{created_at.astimezone():%H:%M:%S} {level:7} {printable_message}{pairs}"


def configure_logs(settings: Settings, **constant_fields: Any) -> None:
    """Send every log to stderr, with `constant_fields` on each line."""
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_StructuredFormatter(as_json, constant_fields))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("oarlock").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
