"""The latest measurement of each row, stored in results.json, and the speedups computed from it."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path

from benchmarks.candidates import OARLOCK

RESULTS_PATH = Path(__file__).with_name("results.json")
CANNOT_RUN, INCORRECT_OUTPUT = "cannot run", "wrong answer"  # the stored values of a product's "failure"


@dataclass(frozen=True)
class Speedup:
    """A peer's time divided by Oarlock's, over the rounds."""

    median: float
    minimum: float
    maximum: float

    def __str__(self):
        return f"**{self.median:.2f}** ({self.minimum:.2f}-{self.maximum:.2f})"


def load_tables():
    """{table: {"model/shape": {"input": label, product: result, ...}}}"""
    return json.loads(RESULTS_PATH.read_text()) if RESULTS_PATH.exists() else {}


def save_row(table_key, row_key, row):
    """The file has one line per row, so that a diff shows which rows changed."""
    tables = load_tables()
    tables.setdefault(table_key, {})[row_key] = row
    rounded = json.loads(json.dumps(tables), parse_float=lambda text: float(f"{float(text):.4g}"))
    sections = [
        f" {json.dumps(name)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items())
        + "\n }"
        for name, rows in rounded.items()
    ]
    RESULTS_PATH.write_text("{\n" + ",\n".join(sections) + "\n}\n")


def get_round_seconds(row, product):
    return row.get(product, {}).get("seconds")


def get_median_seconds(row, product):
    round_seconds = get_round_seconds(row, product)
    return statistics.median(round_seconds) if round_seconds else None


def compute_speedup(row, peers):
    """Oarlock against the fastest of `peers`. None if either side has no measurement."""
    timed_peers = [peer for peer in peers if get_round_seconds(row, peer)]
    if not timed_peers or not get_round_seconds(row, OARLOCK):
        return None
    fastest_peer = min(timed_peers, key=lambda peer: get_median_seconds(row, peer))
    return compare_rounds(get_round_seconds(row, fastest_peer), get_round_seconds(row, OARLOCK))


def compare_rounds(peer_values, oarlock_values):
    """Each ratio is between two measurements of the same round."""
    ratios = [peer / oarlock for peer, oarlock in zip(peer_values, oarlock_values, strict=True)]
    return Speedup(statistics.median(ratios), min(ratios), max(ratios))
