"""`oarlock inspect`."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from oarlock.analysis.graph_diagram import draw_graphs
from oarlock.analysis.inspection import inspect_model
from oarlock.analysis.memory import format_bytes
from oarlock.cli import common

_MAX_TABLE_ROWS = 40  # of a table that can grow with the model; --json has every row
_MAX_REASONS_PER_PASS = 4


def command(
    model: common.ModelPath,
    as_json: common.AsJson = False,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE.svg", help="Draw the graph before and after the passes.")
    ] = None,
    engine: common.EngineName = None,
    device: common.DeviceName = None,
    passes: common.Passes = None,
    disable_pass: common.DisabledPasses = None,
) -> None:
    """Show a model's inputs, outputs and ops, what each pass did, and its execution steps.

    The exit status is 1 if the model cannot run.
    """
    common.check_output_paths([picture], model)
    common.check_suffix(picture, ".svg")
    options = common.collect_load_options(engine, device=device, passes=passes, disabled_passes=disable_pass)
    inspection = inspect_model(model, **options)
    summary = inspection.as_json()
    if picture is not None:
        common.write_text(picture, draw_graphs(inspection))
    if as_json:
        common.print_json(summary)
    else:
        _print_tables(summary)
    if inspection.model is None:
        raise typer.Exit(1)
    inspection.model.close()


def _print_tables(summary: dict[str, Any]) -> None:
    print(f"Format {summary['format']}, with {format_bytes(summary['weight_bytes'])} of weights")
    for role in ("inputs", "outputs"):
        rows = [(spec["name"], spec["dtype"], spec["shape"], spec["lod_level"] or "") for spec in summary[role]]
        _print_truncated_table(role.capitalize(), ["Name", "Dtype", "Shape", "LoD levels"], rows)
    _print_ops(summary["ops"]["before"], summary["ops"]["after"])
    if summary["passes"]:
        _print_passes(summary["passes"])
    if summary["steps"]:
        steps = list(_generate_step_rows(summary["steps"], itertools.count(1), ""))
        _print_truncated_table("Steps", ["#", "Runs on", "Device", "Ops", "Frees", "Step"], steps, {0, 3, 4})
    if summary["unsupported"]:
        common.print_table("Unsupported", ["Op"], [[description] for description in summary["unsupported"]])
    if summary["problem"]:
        print(f"\nThe model cannot be loaded: {common.escape_control_characters(summary['problem'])}")


def _print_ops(before: dict[str, int], after: dict[str, int] | None) -> None:
    stages = [before] if after is None else [before, after]
    rows = [[op_type, *(stage.get(op_type, "") for stage in stages)] for op_type in before | (after or {})]
    rows.append(["all", *(sum(stage.values()) for stage in stages)])
    common.print_table("Ops", ["Type", "Before", "After"][: len(stages) + 1], rows, {1, 2})


def _print_passes(reports: list[dict[str, Any]]) -> None:
    rows = [
        (report["name"], report["rewrites"] or "", len(report["declined"]) or "", f"{report['seconds'] * 1e3:.1f}")
        for report in reports
    ]
    common.print_table("Passes", ["Pass", "Rewrites", "Declined", "ms"], rows, {1, 2, 3})
    for report in (report for report in reports if report["declined"]):
        matches = defaultdict(list)
        for match, reason in report["declined"].items():
            matches[reason].append(match)
        reasons = [
            (len(labels), reason, labels[0])
            for reason, labels in sorted(matches.items(), key=lambda item: -len(item[1]))
        ]
        _print_truncated_table(
            f"Declined by {report['name']}", ["Count", "Reason", "Example"], reasons, {0}, _MAX_REASONS_PER_PASS
        )


def _generate_step_rows(
    steps: list[dict[str, Any]], numbers: Iterator[int], indent: str
) -> Iterator[tuple[object, ...]]:
    for step in steps:
        counts = len(step["ops"]), len(step["frees"])
        yield next(numbers), indent + step["runs_on"], step["device"], *counts, step["label"]
        for body in step["bodies"]:
            yield from _generate_step_rows(body, numbers, indent + "  ")


def _print_truncated_table(
    title: str,
    columns: list[str],
    rows: list[Any],
    numeric_columns: set[int] | None = None,
    max_row_count: int = _MAX_TABLE_ROWS,
) -> None:
    common.print_table(title, columns, rows[:max_row_count], numeric_columns or ())
    if len(rows) > max_row_count:
        print(f"and {len(rows) - max_row_count} more, which --json lists")
