"""Formatting for error messages that quote a caller's names."""

from collections.abc import Sequence


def format_list(items: Sequence[str], max_count: int = 10) -> str:
    return ", ".join(items[:max_count]) + (f" and {len(items) - max_count} more" if len(items) > max_count else "")
