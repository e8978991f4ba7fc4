"""Latency and memory for a typical request and for one ten times its size, each on a new server, over gRPC."""

import argparse
import os
import re
import statistics
import time
from pathlib import Path

import numpy as np

from oarlock_client import LoDTensor
from tests.support import models
from tests.support.server import running_server

FEED_FACTORIES = {
    "ocrv4_det": lambda factor: {"x": models.pictures("text_page.jpg", (1, 3, 640, 640 * factor))},
    "ocrv4_rec": lambda factor: {"x": models.pictures("text_line_doc.jpg", (6 * factor, 3, 48, 320))},
    "ocr_cls": lambda factor: {"x": models.pictures("text_line_sign.jpg", (6 * factor, 3, 48, 192))},
    "humanseg_v2_portrait": lambda factor: {"x": models.pictures("portrait.jpg", (factor, 3, 512, 512))},
    "fluid_lac_seg": lambda factor: {"words": make_sequences(32 * factor)},
}


def make_sequences(sequence_count, length=25):
    ids = np.random.default_rng(0).integers(0, 5000, (sequence_count * length, 1))
    return LoDTensor(ids, [np.arange(sequence_count + 1) * length])


def measure_server(model_name, feeds, seconds):
    """The median latency in the last third of the run, and the peak resident bytes above those of the idle server."""
    with running_server(models.public(model_name)[0]) as server:
        proc_directory = Path("/proc", str(server.process.pid))
        (proc_directory / "clear_refs").write_text("5")  # resets the peak resident set size
        idle_bytes, durations, deadline = read_peak_bytes(proc_directory), [], time.monotonic() + seconds
        while (start_time := time.monotonic()) < deadline:
            server.client.run(model_name, feeds)
            durations.append(time.monotonic() - start_time)
        return statistics.median(durations[len(durations) * 2 // 3 :]), read_peak_bytes(proc_directory) - idle_bytes


def read_peak_bytes(proc_directory):
    return int(re.search(r"VmHWM:\s*(\d+)", (proc_directory / "status").read_text())[1]) * 1024


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--model", nargs="+", choices=FEED_FACTORIES, default=list(FEED_FACTORIES))
    parser.add_argument("--seconds", type=float, default=4, help="run time at the typical size; tripled at the larger")
    arguments = parser.parse_args()
    if not os.environ.get("OARLOCK_TEST_DATA"):
        parser.error("OARLOCK_TEST_DATA must be set to the directory of public models")
    print("| Model | Typical input | ms | At 10 times | Growth | MB | At 10 times | Growth |\n" + "|---" * 8 + "|")
    for model_name in arguments.model:
        base_feeds = FEED_FACTORIES[model_name](1)
        measurements = (
            measure_server(model_name, base_feeds, arguments.seconds),
            measure_server(model_name, FEED_FACTORIES[model_name](10), 3 * arguments.seconds),
        )
        cells = [f"`{model_name}`", "x".join(map(str, next(iter(base_feeds.values())).shape))]
        for (small, large), unit, decimal_count in zip(
            zip(*measurements, strict=True), (1e-3, 1e6), (1, 0), strict=True
        ):
            cells += [f"{small / unit:.{decimal_count}f}", f"{large / unit:.{decimal_count}f}", f"{large / small:.1f}x"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
