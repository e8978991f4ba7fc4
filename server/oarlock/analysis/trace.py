"""A profile in Chrome's trace event format, which Perfetto opens."""

from collections.abc import Iterator
from typing import Any

from oarlock.analysis.inspection import get_step_category
from oarlock.analysis.timing import Profile

_STEP_TRACK, _LAYER_TRACK = 1, 2
_MICROSECONDS_PER_SECOND = 1e6


def build_chrome_trace(profile: Profile) -> dict[str, Any]:
    tracks = {_STEP_TRACK: "steps", _LAYER_TRACK: "engine layers (timed separately, scaled to fit their step)"}
    events: list[dict[str, Any]] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "oarlock"}}]
    events += [{"ph": "M", "pid": 1, "tid": t, "name": "thread_name", "args": {"name": n}} for t, n in tracks.items()]
    return {"displayTimeUnit": "ms", "traceEvents": [*events, *_generate_events(profile)]}


def _generate_events(profile: Profile) -> Iterator[dict[str, Any]]:
    yield _make_slice(_STEP_TRACK, "run", "run", 0, profile.seconds)
    for call in profile.calls:
        yield _make_slice(_STEP_TRACK, call.step.label, get_step_category(call.step), call.start, call.seconds)
        counter = {"bytes": call.live_bytes}
        yield {"ph": "C", "pid": 1, "name": "live", "ts": call.start * _MICROSECONDS_PER_SECOND, "args": counter}
        layers = [layer for layer in profile.layers.get(call.step, ()) if layer.seconds]
        scale = min(call.seconds / sum(layer.seconds for layer in layers), 1) if layers else 1
        start = call.start
        for layer in layers:
            event = _make_slice(
                _LAYER_TRACK, " + ".join(layer.ops) or layer.kernel, "layer", start, layer.seconds * scale
            )
            yield event | {"args": {"kernel": layer.kernel, "measured_us": layer.seconds * _MICROSECONDS_PER_SECOND}}
            start += layer.seconds * scale


def _make_slice(track: int, name: str, category: str, start: float, seconds: float) -> dict[str, Any]:
    # Perfetto drops a slice that overlaps its neighbour, which rounding to nanoseconds could cause.
    begin, end = round(start * 1e9), round((start + seconds) * 1e9)
    times = {"ts": begin / 1e3, "dur": max(end - begin - 1, 0) / 1e3}
    return {"ph": "X", "pid": 1, "tid": track, "name": name, "cat": category, **times}
