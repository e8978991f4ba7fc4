"""The live bytes of a run after each op, with GC on and off, and a plot of the two."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from oarlock.analysis import svg
from oarlock.program import Stored, Tensor
from oarlock.runtime import Model
from oarlock.runtime.interpreter import RunState, Step
from oarlock.runtime.scope import Scope

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 860, 400, 76, 170, 58, 48
_UNITS = {"GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1}


@dataclass(frozen=True)
class LiveBytes:
    """Measured after each step has written its results, and before its dead values are freed."""

    gc_on: list[int]
    gc_off: list[int]


def measure_live_bytes(model: Model, feeds: Mapping[str, Tensor]) -> LiveBytes:
    """Memory inside a region belongs to the engine and is not counted, so the model is run op by op."""
    options = vars(model.options) | {"op_by_op": True, "warm_up": False}
    with Model(model.program, **options) as op_by_op_model:
        return LiveBytes(
            _record_series(op_by_op_model, feeds, max(model.options.gc_threshold, 0)),
            _record_series(op_by_op_model, feeds, -1),
        )


def _record_series(model: Model, feeds: Mapping[str, Tensor], gc_threshold: int) -> list[int]:
    series = []

    def observe_step(step: Step, scope: Scope, state: RunState) -> Iterable[tuple[str, Stored]]:
        results = list(step.run(scope, state))
        series.append(state.gc.live_bytes + sum(value.nbytes for _, value in results))
        return results

    model.run_observed(feeds, observe_step, gc_threshold=gc_threshold)
    return series or [sum(value.nbytes for value in feeds.values())]


def format_bytes(byte_count: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if byte_count >= size), "B")
    return f"{byte_count / _UNITS[unit]:.3g} {unit}".replace("1e+03", "1000")


def draw_live_bytes(live_bytes: LiveBytes) -> str:
    drawing = svg.Drawing()
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
    step_count, peak_on, peak_off = len(live_bytes.gc_on), max(live_bytes.gc_on), max(live_bytes.gc_off)
    tick_interval = _choose_tick_interval(peak_off)
    y_max = max(math.ceil(peak_off / tick_interval), 1) * tick_interval

    def get_x(step: float) -> float:
        return _LEFT + (right - _LEFT) * step / step_count

    def get_y(byte_count: float) -> float:
        return bottom - (bottom - _TOP) * byte_count / y_max

    drawing.add_text(20, 28, "Live bytes over one run, op by op", size=16, font_weight="bold")
    for level in range(0, y_max + 1, tick_interval):
        drawing.add_path(f"M{_LEFT} {get_y(level):.1f}H{right}", svg.GRID_COLOUR)
        drawing.add_text(_LEFT - 8, get_y(level) + 4, format_bytes(level), fill=svg.MUTED_COLOUR, text_anchor="end")
    for step in range(0, step_count + 1, _choose_tick_interval(step_count)):
        drawing.add_text(get_x(step), bottom + 18, str(step), fill=svg.MUTED_COLOUR, text_anchor="middle")
    drawing.add_text((_LEFT + right) / 2, bottom + 38, "ops run", fill=svg.MUTED_COLOUR, text_anchor="middle")

    label_y = -math.inf
    for name, series, colour in (("GC off", live_bytes.gc_off, svg.RED), ("GC on", live_bytes.gc_on, svg.BLUE)):
        step_path = "".join(f"V{get_y(byte_count):.1f}H{get_x(step):.1f}" for step, byte_count in enumerate(series, 1))
        drawing.add_element("path", d=f"M{_LEFT} {bottom}{step_path}V{bottom}Z", fill=colour, fill_opacity="0.12")
        drawing.add_path(f"M{_LEFT} {bottom}{step_path}", colour, 1.6)
        label_y = max(get_y(max(series)) + 4, label_y + 18)
        drawing.add_text(right + 10, label_y, f"{name}: peak {format_bytes(max(series))}", fill=colour)
    drawing.add_text(right + 10, label_y + 16, f"{peak_off / max(peak_on, 1):.1f} times less", fill=svg.BLUE)
    return drawing.render_svg(_WIDTH, _HEIGHT)


def _choose_tick_interval(span: int) -> int:
    """The smallest of 1, 2, 5, 10 and so on that divides `span` into at most six intervals."""
    intervals = (mantissa * 10**power for power in range(20) for mantissa in (1, 2, 5))
    return next(interval for interval in intervals if span <= 6 * interval)
