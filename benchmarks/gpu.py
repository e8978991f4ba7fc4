"""Oarlock on one GPU, in process and with copies included, against the same graphs in PyTorch's eager mode.

python -m benchmarks.gpu [--device cuda:0] [--models ocrv4_det ocrv4_rec]
"""

import argparse
import itertools
import statistics
import time

import torch

import oarlock
from benchmarks.suite import SHAPE_KINDS, SUITE
from oarlock.engines import TorchEngine, register_engine
from oarlock.engines.pytorch.backend import Backend, Stream
from tests.support.answers import assert_same_answers, assert_same_detections
from tests.support.models import DETECTORS

ROUND_COUNT = 6


class InlineStream(Stream):
    def call_on_thread(self, function, *arguments):
        return function(*arguments)


class PageableBackend(Backend):
    """What plain PyTorch code does: the caller's thread, the default stream, and blocking copies."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def create_stream(self):
        return InlineStream()

    def copy_to_device(self, array):
        return torch.from_numpy(array).to(self.device)

    def set_thread_count(self, thread_count):
        pass


@register_engine
class EagerEngine(TorchEngine):
    name = "eager"
    automatic_device_kinds = ()

    def __init__(self, device):
        super().__init__(device)
        self.backend = PageableBackend(self.backend.device)


def measure_median_seconds(model, requests):
    """Each run ends with a copy to the host, which waits for the device."""
    samples = []
    for feeds in requests:
        start_time = time.perf_counter()
        model.run(feeds)
        samples.append(time.perf_counter() - start_time)
    return statistics.median(samples)


def compare_models(workload, shape_kind, models, reference, request_count):
    """The label of the requests, and each model's median seconds in each round."""
    request_set = workload.make_requests(shape_kind)
    assert_same = assert_same_detections if workload.name in DETECTORS else assert_same_answers
    first_feeds = request_set.make_feeds(0)
    expected = reference.run(first_feeds)
    for model in models:
        if shape_kind != "random":
            model.specialise(first_feeds)
        assert_same(model.run(first_feeds), expected)
    indexes, seconds = itertools.cycle(range(len(request_set.requests))), {model: [] for model in models}
    for round_index in range(ROUND_COUNT):
        requests = [request_set.make_feeds(next(indexes)) for _ in range(request_count)]
        for model in models[:: -1 if round_index % 2 else 1]:  # the first to see a shape loads its kernels
            seconds[model].append(measure_median_seconds(model, requests))
    return request_set.label, list(seconds.values())


def format_milliseconds(samples):
    return f"{statistics.median(samples) * 1e3:.2f} ({min(samples) * 1e3:.2f}-{max(samples) * 1e3:.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", nargs="+", choices=[workload.name for workload in SUITE])
    parser.add_argument("--requests", type=int, default=15, help="in each round")
    arguments = parser.parse_args()
    print(
        torch.__version__, "on the CPU" if arguments.device == "cpu" else torch.cuda.get_device_name(arguments.device)
    )
    print("\n| Model | Input | Oarlock, ms | Eager, ms | Ratio |\n|---|---|---|---|---|")
    ratios = {"fixed": [], "varied": []}
    for workload in SUITE:
        if arguments.models and workload.name not in arguments.models:
            continue
        path = workload.get_directory()
        with (
            oarlock.load(path, "torch", device=arguments.device) as model,
            oarlock.load(path, "eager", device=arguments.device, autotune=False) as eager,
            oarlock.load(path, "onnxruntime", warm_up=False) as reference,
        ):
            for shape_kind in SHAPE_KINDS:
                label, (own, peer) = compare_models(workload, shape_kind, [model, eager], reference, arguments.requests)
                ratio = statistics.median(peer) / statistics.median(own)
                ratios["varied" if shape_kind == "random" else "fixed"].append(ratio)
                cells = [
                    f"`{workload.name}`",
                    label,
                    format_milliseconds(own),
                    format_milliseconds(peer),
                    f"{ratio:.2f}",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)
    for name, values in [*ratios.items(), ("all", ratios["fixed"] + ratios["varied"])]:
        print(f"Geometric mean, {name} shapes: {statistics.geometric_mean(values):.2f}")


if __name__ == "__main__":
    main()
