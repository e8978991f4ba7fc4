"""`oarlock profile`."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from oarlock.analysis.memory import draw_live_bytes, format_bytes, measure_live_bytes
from oarlock.analysis.timing import Profile, profile_model
from oarlock.analysis.trace import build_chrome_trace
from oarlock.cli import common
from oarlock.cli.tensor_files import InputFile, read_feeds
from oarlock.program import Tensor
from oarlock.runtime import Model, load
from oarlock.runtime.warmup import make_synthetic_feeds
from oarlock_client.errors import InvalidArgumentError


def command(
    model: common.ModelPath,
    inputs: common.Inputs = None,
    shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME=1,3,224,224", help="The shape of a synthetic input.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="The median of this many runs is shown.")] = 20,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Rows in each table.")] = 15,
    trace: Annotated[Path | None, typer.Option(metavar="FILE.json", help="Write a trace for Perfetto.")] = None,
    memory: Annotated[
        Path | None, typer.Option(metavar="FILE.svg", help="Plot the live bytes with GC on and off.")
    ] = None,
    as_json: common.AsJson = False,
    op_by_op: Annotated[bool, typer.Option("--op-by-op", help="Run each op as a separate step.")] = False,
    engine: common.EngineName = None,
    device: common.DeviceName = None,
    passes: common.Passes = None,
    disable_pass: common.DisabledPasses = None,
    threads: common.Threads = None,
) -> None:
    """Profile a model's time and memory. Inputs without --input are synthetic."""
    files = [InputFile.from_argument(text) for text in inputs or ()]
    common.check_output_paths([trace, memory], model, [file.path for file in files])
    common.check_suffix(memory, ".svg")
    options = common.collect_load_options(
        engine, device=device, passes=passes, disabled_passes=disable_pass, threads=threads
    )
    with load(model, **options, op_by_op=op_by_op) as loaded_model:
        feeds = _create_feeds(loaded_model, files, common.parse_pairs("--shape", shape))
        profile = profile_model(loaded_model, feeds, runs)
        live_bytes = measure_live_bytes(loaded_model, feeds) if memory else None
    if trace is not None:
        common.write_text(trace, json.dumps(build_chrome_trace(profile)))
    if memory is not None and live_bytes is not None:
        common.write_text(memory, draw_live_bytes(live_bytes))
    if as_json:
        shapes = {name: list(feed.shape) for name, feed in feeds.items()}
        common.print_json({"inputs": shapes, **profile.as_json(), "live_bytes": live_bytes and vars(live_bytes)})
        return
    feed_summary = ", ".join(f"{name} {list(feed.shape)}" for name, feed in list(feeds.items())[:4])
    common.print_line(f"{profile.seconds * 1e3:.3f} ms, the median of {runs} runs on {feed_summary}")
    _print_tables(profile, top)
    if live_bytes is not None:
        peak_on, peak_off = format_bytes(max(live_bytes.gc_on)), format_bytes(max(live_bytes.gc_off))
        print(f"\nPeak of live bytes, op by op: {peak_on} with GC, {peak_off} without")


def _create_feeds(model: Model, files: list[InputFile], shapes: dict[str, str]) -> dict[str, Tensor]:
    input_names = [spec.name for spec in model.inputs]
    file_feeds = read_feeds(files, input_names)
    for name, text in shapes.items():
        if name not in input_names or name in file_feeds:
            raise InvalidArgumentError(
                f"--shape names {name!r}, which is already read from a file or is not one of {input_names[:10]}"
            )
        if not re.fullmatch(r"[\[(]?\s*\d+(\s*[,xX]\s*\d+)*[\s,]*[\])]?", text):
            raise InvalidArgumentError(f"--shape takes sizes such as {name}=1,3,224,224, got {text!r}")
    sizes = {name: [int(size) for size in re.findall(r"\d+", text)] for name, text in shapes.items()}
    feeds = make_synthetic_feeds([spec for spec in model.inputs if spec.name not in file_feeds], sizes) | file_feeds
    return model.context.feed_validator.validate_feeds(feeds)


def _print_tables(profile: Profile, top: int) -> None:
    def format_time(seconds: float, total_seconds: float) -> tuple[str, str]:
        return f"{seconds * 1e3:.3f}", f"{seconds / total_seconds:.1%}" if total_seconds else ""

    steps = sorted(profile.steps.values(), key=lambda step: -step.seconds)
    rows = [(*format_time(step.seconds, profile.seconds), step.calls, step.runs_on, step.label) for step in steps[:top]]
    common.print_table(
        f"Steps, {len(rows)} of {len(steps)}", ["ms", "Share", "Calls", "Runs on", "Step"], rows, {0, 1, 2}
    )

    layers = [
        (layer.seconds * profile.steps[step].calls, layer)
        for step, step_layers in profile.layers.items()
        for layer in step_layers
    ]
    total_seconds = sum(seconds for seconds, _ in layers)
    seconds_by_type: Counter[str] = Counter()
    for seconds, layer in layers:
        types = dict.fromkeys(op.partition("(")[0] for op in layer.ops)
        seconds_by_type[" + ".join(types) or f"(the engine's own {layer.kernel.split()[0]})"] += seconds  # type: ignore[assignment]
    if layers:
        totals = [(*format_time(seconds, total_seconds), name) for name, seconds in seconds_by_type.most_common(top)]
        common.print_table("Engine layers by op type", ["ms", "Share", "Ops"], totals, {0, 1})
        slowest = sorted(layers, key=lambda pair: -pair[0])[:top]
        lines = [
            (*format_time(seconds, total_seconds), " + ".join(layer.ops), layer.kernel) for seconds, layer in slowest
        ]
        common.print_table(
            f"Engine layers, {len(lines)} of {len(layers)}", ["ms", "Share", "Ops", "Kernel"], lines, {0, 1}
        )
