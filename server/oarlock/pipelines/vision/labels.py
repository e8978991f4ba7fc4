"""The names of a model's classes: labels and dictionaries."""

from collections.abc import Sequence
from pathlib import Path

from oarlock_client.errors import ModelLoadError


def read_dictionary(path: Path) -> list[str]:
    """One entry per line. Any character can be an entry, spaces included, so only CR and LF end a line."""
    try:
        return [line for line in path.read_text("utf-8-sig").split("\n") if line]
    except OSError as error:
        raise ModelLoadError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise ModelLoadError(f"{path}: the file is not UTF-8") from None


def describe_class(class_id: int, labels: Sequence[str]) -> dict[str, int | str]:
    return {"class_id": class_id, "label": labels[class_id] if class_id < len(labels) else str(class_id)}
