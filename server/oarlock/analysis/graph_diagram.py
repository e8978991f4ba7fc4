"""Draws the graph before and after the passes. Rows wrap into columns, so the font size is the same for any model."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from oarlock.analysis import svg
from oarlock.analysis.graph_layout import GraphRow, lay_out_graph
from oarlock.analysis.inspection import Inspection, count_ops_by_type, get_step_category, map_step_devices
from oarlock.analysis.svg import Drawing, estimate_text_width
from oarlock.compiler.plan import StepKind
from oarlock.engines.registry import AUTO, list_engine_names
from oarlock.program import HOST, Device, Op, Program
from oarlock.runtime.context import PreparedContext
from oarlock.runtime.interpreter import Step

_MARGIN, _ROW_HEIGHT, _FONT_SIZE, _LANE_SPACING, _INDENT = 20, 15, 11, 9, 8
_MAX_LANES_WIDTH = 90  # beyond this, the lane spacing is reduced
_MAX_LABEL_LENGTH = 30
_PAGE_WIDTH, _MAX_COLUMN_COUNT, _MIN_ROWS_PER_COLUMN = 1200, 8, 20
_PASS_COLOURS = (svg.RED, svg.GREEN, svg.PINK, svg.SKY_BLUE, svg.ORANGE, "#6f42c1", "#7a7a00", svg.BLUE, "#8c564b")
_ENGINE_COLOURS = (svg.BLUE, svg.ORANGE, svg.SKY_BLUE)  # in the order of registration
_CATEGORY_COLOURS = {"host": svg.GREEN, "control flow": svg.PINK, "transfer": svg.RED}


class _Panel(NamedTuple):
    title: str
    rows: list[GraphRow]
    colours: Mapping[Op, str]
    legend: Sequence[tuple[str, str]]  # pairs of a colour and its caption
    step_labels: Mapping[Op, str] = {}  # by the first op of each step


class _Column(NamedTuple):
    start: int
    end: int
    live_rows: list[GraphRow]  # the rows whose lanes cross this column
    lane_spacing: float
    lanes_width: float
    width: float


def draw_graphs(inspection: Inspection) -> str:
    panels = [_build_before_panel(inspection)]
    if inspection.model is not None:
        panels.append(_build_after_panel(inspection.program, inspection.model.context))
    drawing = Drawing()
    width, top = 0.0, float(_MARGIN)
    for panel in panels:
        right, top = _draw_panel(drawing, panel, top)
        width = max(width, right)
    return drawing.render_svg(width + _MARGIN, top)


def _build_before_panel(inspection: Inspection) -> _Panel:
    program = inspection.program
    rows = lay_out_graph(_create_op_rows(program, program.blocks[0].ops))
    reports = inspection.model.pass_reports if inspection.model else []
    reports = sorted((report for report in reports if report.removed), key=lambda report: -len(report.removed))
    report_colours = list(zip(reports, itertools.cycle(_PASS_COLOURS)))
    colour_by_label = {_strip_version(label): colour for report, colour in report_colours for label in report.removed}
    colours = {row.op: colour_by_label[row.op.label] for row in rows if row.op.label in colour_by_label}
    for row in rows:
        for name in row.op.output_names[1:]:  # the first output, as of a batch_norm, may be used only in training
            if (label := f"{row.op.type}({name})") in colour_by_label:
                colours[row.op] = colour_by_label[label]
    legend = [(colour, f"{len(report.removed)} removed by {report.name}") for report, colour in report_colours]
    unsupported_types = {description.split(" ")[0].split("(")[0] for description in inspection.unsupported_ops}
    if unsupported_types:
        colours = {row.op: svg.RED for row in rows if row.op.type in unsupported_types}
        legend = [(svg.RED, "unsupported")]
    title = f"Before: {sum(count_ops_by_type(program).values())} ops"
    return _Panel(title, rows, colours, [(svg.TEXT_COLOUR, "kept"), *legend])


def _strip_version(label: str) -> str:
    """The compiler appends "#n" to the name of a variable that a later op overwrites."""
    return f"{label.rpartition('#')[0]})" if "#" in label else label


def _build_after_panel(original: Program, context: PreparedContext) -> _Panel:
    devices = map_step_devices(context)
    has_device = any(device != HOST for device in devices.values())
    rows_by_step = dict(_create_step_rows(context, context.steps, devices))
    colours, step_labels, step_counts = dict[Op, str](), dict[Op, str](), Counter[tuple[str, str]]()
    for number, (step, step_rows) in enumerate(rows_by_step.items(), 1):
        category = get_step_category(step)
        colour = _get_category_colour(category)
        colours |= {row.op: colour for row in step_rows}
        if len(rows_by_step) > 1:
            step_labels[step_rows[0].op] = f"{number}: {devices[step]}" if has_device else str(number)
        preposition = "to" if step.kind is StepKind.TRANSFER else "on"
        step_counts[colour, f"{category} {preposition} {devices[step]}" if has_device else category] += 1
    legend = [(colour, f"{_format_count(count, 'step')}: {text}") for (colour, text), count in step_counts.items()]
    feeds, fetches = ([GraphRow(op) for op in original.blocks[0].ops if op.type == kind] for kind in ("feed", "fetch"))
    rows = lay_out_graph(itertools.chain(feeds, *rows_by_step.values(), fetches))
    op_count = sum(count_ops_by_type(context.program).values())
    title = f"After: {_format_count(op_count, 'op')} in {_format_count(len(rows_by_step), 'step')}"
    return _Panel(title, rows, colours, legend, step_labels)


def _get_category_colour(category: str) -> str:
    engine_names = [name for name in list_engine_names() if name != AUTO]
    return (dict(zip(engine_names, itertools.cycle(_ENGINE_COLOURS))) | _CATEGORY_COLOURS)[category]


def _create_op_rows(program: Program, ops: Sequence[Op], depth: int = 0, device: Device = HOST) -> Iterator[GraphRow]:
    for op in ops:
        yield GraphRow(op, depth, device)
        for block_index in op.bodies:
            yield from _create_op_rows(program, program.blocks[block_index].ops, depth + 1, device)


def _create_step_rows(
    context: PreparedContext, steps: Sequence[Step], devices: Mapping[Step, Device], depth: int = 0
) -> Iterator[tuple[Step, list[GraphRow]]]:
    for step in steps:
        if step.kind is StepKind.TRANSFER:
            variable = min(*step.inputs, *step.outputs, key=len)  # the key of the host copy is the variable's name
            op = Op("transfer", {"X": [variable]}, {"Out": [variable]})
            yield step, [GraphRow(op, depth, devices[step], is_transfer=True)]
        elif step.bodies:
            yield step, [GraphRow(op, depth) for op in step.ops]
        else:
            yield step, list(_create_op_rows(context.program, step.ops, depth, devices[step]))
        for body in step.bodies:
            yield from _create_step_rows(context, body, devices, depth + 1)


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _format_row(row: GraphRow) -> str:
    op = row.op
    if row.is_transfer:
        label = f"transfer {op.input_names[0]}"
    elif op.type in ("feed", "fetch"):
        label = f"{op.type} {(op.output_names if op.type == 'feed' else op.input_names)[0]}"
    else:
        bias = "bias" if "conv" in op.type and op.input("Bias") else ""
        label = " + ".join(filter(None, (op.type, bias, op.attrs.get("fuse_activation"))))
    return label if len(label) <= _MAX_LABEL_LENGTH + 6 else f"{label[:_MAX_LABEL_LENGTH]}…"


def _draw_panel(drawing: Drawing, panel: _Panel, top: float) -> tuple[float, float]:
    """Returns its right and bottom edges."""
    drawing.add_text(_MARGIN, top + 14, panel.title, size=16, font_weight="bold")
    x, y, right = float(_MARGIN), top + 36, _MARGIN + estimate_text_width(panel.title, 19)
    for colour, caption in panel.legend:
        if x + estimate_text_width(caption) > _PAGE_WIDTH:
            x, y = _MARGIN, y + 18
        drawing.add_element("circle", cx=x + 4, cy=y - 4, r=4, fill=colour)
        drawing.add_text(x + 13, y, caption, fill=colour)
        x += estimate_text_width(caption) + 34
        right = max(right, x)

    row_count, top = len(panel.rows), y + 16
    rows_per_column = min(row_count, max(_MIN_ROWS_PER_COLUMN, math.ceil(row_count / _MAX_COLUMN_COUNT)))
    while sum(column.width for column in _lay_out_columns(panel, rows_per_column)) > _PAGE_WIDTH:
        rows_per_column += max(rows_per_column // 20, 1)
    x = _MARGIN
    for column in _lay_out_columns(panel, rows_per_column):
        _draw_column(drawing, panel, column, x, top)
        x += column.width
    return max(right, x), top + rows_per_column * _ROW_HEIGHT + _MARGIN


def _lay_out_columns(panel: _Panel, rows_per_column: int) -> Iterator[_Column]:
    padding = 28 + max((max(estimate_text_width(label, 9), 18) for label in panel.step_labels.values()), default=0)
    for start in range(0, len(panel.rows), rows_per_column or 1):
        end = min(start + rows_per_column, len(panel.rows))
        live_rows = [row for row in panel.rows[:end] if row.last_reader_index >= start]
        lane_count = max(row.lane for row in live_rows) + 1
        lane_spacing = min(_LANE_SPACING, _MAX_LANES_WIDTH / lane_count)
        labels_width = max(
            estimate_text_width(_format_row(row), _FONT_SIZE) + row.depth * _INDENT for row in panel.rows[start:end]
        )
        lanes_width = lane_count * lane_spacing
        yield _Column(start, end, live_rows, lane_spacing, lanes_width, lanes_width + labels_width + padding)


def _draw_column(drawing: Drawing, panel: _Panel, column: _Column, left: float, top: float) -> None:
    def get_x(row: GraphRow) -> float:
        return left + 4 + row.lane * column.lane_spacing

    def get_y(row_index: float) -> float:
        return top + (min(max(row_index, column.start - 0.5), column.end - 0.5) - column.start + 0.5) * _ROW_HEIGHT

    rows, right = panel.rows[column.start : column.end], left + column.width - 10
    edges = [
        f"M{get_x(row):.1f} {get_y(row.index):.1f}V{get_y(row.last_reader_index - 0.6):.1f}"
        for row in column.live_rows
        if row.last_reader_index > row.index
    ]
    for row in rows:
        curve_y, y = get_y(row.index - 0.6), get_y(row.index)
        edges += [f"M{x:.1f} {curve_y:.1f}Q{x:.1f} {y} {get_x(row):.1f} {y}" for x in map(get_x, row.producers)]
    drawing.add_path("".join(edges), "#8c959f")
    for row in rows:
        y, colour = get_y(row.index), panel.colours.get(row.op, svg.TEXT_COLOUR)
        is_feed_or_fetch = row.op.type in ("feed", "fetch")
        fill = "white" if is_feed_or_fetch else colour
        drawing.add_element("circle", cx=get_x(row), cy=y, r=3, fill=fill, stroke=colour)
        x = left + column.lanes_width + 8 + row.depth * _INDENT
        style = {"font_weight": "bold"} if is_feed_or_fetch else {}
        drawing.add_text(x, y + 4, _format_row(row), size=_FONT_SIZE, fill=colour, tooltip=row.op.label, **style)
        if step_label := panel.step_labels.get(row.op):
            drawing.add_path(f"M{x:.1f} {y - _ROW_HEIGHT / 2}H{right:.1f}", svg.GRID_COLOUR)
            drawing.add_text(right, y + 3, step_label, size=9, fill=svg.MUTED_COLOUR, text_anchor="end")
