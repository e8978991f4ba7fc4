"""Send the three OCR models requests of random shapes, and check that the server's resident memory levels off."""

import argparse
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from oarlock_client import Client
from tests.support.data import shared
from tests.support.server import running_server

MODELS = ("ocrv4_det", "ocrv4_rec", "ocr_cls")
MAX_SIDE = 960
MAX_GROWTH, MAX_RESIDENT_BYTES = 0.05, 10**9


def choose_random_shape(model, rng):
    if model == "ocrv4_det":
        return (1, 3, *(32 * rng.integers(2, MAX_SIDE // 32 + 1, 2)))
    return (
        rng.integers(1, 7),
        3,
        48,
        rng.integers(32, MAX_SIDE + 1) if model == "ocrv4_rec" else rng.integers(32, 193),
    )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--clients", type=int, default=8)
    arguments = parser.parse_args()
    if not os.environ.get("OARLOCK_TEST_DATA"):
        parser.error("OARLOCK_TEST_DATA must name the directory of public models")
    pixels = np.random.default_rng(0).uniform(-1, 1, 3 * MAX_SIDE * MAX_SIDE).astype("float32")
    resident_bytes = []  # after each response

    def run_client(client_index):
        with Client(server.grpc_address, timeout=120) as client:
            for index in range(client_index, arguments.requests, arguments.clients):
                rng = np.random.default_rng(index)
                model = MODELS[rng.integers(len(MODELS))]
                shape = choose_random_shape(model, rng)
                client.run(model, {"x": pixels[: np.prod(shape)].reshape(shape)})
                resident_bytes.append(process.memory_info().rss)
                if index % 1000 == 999:
                    print(f"{index + 1} requests, {resident_bytes[-1] / 1e6:.0f} MB", file=sys.stderr)

    with running_server(*(shared("models", model) for model in MODELS)) as server:
        process, started_at = psutil.Process(server.process.pid), time.monotonic()
        with ThreadPoolExecutor(arguments.clients) as executor:
            list(executor.map(run_client, range(arguments.clients)))
        seconds, scope_count = time.monotonic() - started_at, server.metric("oarlock_scopes_alive")

    quarters = [statistics.fmean(quarter) for quarter in np.array_split(resident_bytes, 4)]
    growth = quarters[3] / quarters[1] - 1
    print(f"{len(resident_bytes)} requests in {seconds:.0f} s; {scope_count:.0f} scopes alive")
    print(f"Mean resident MB by quarter: {', '.join(f'{mean / 1e6:.0f}' for mean in quarters)}")
    print(f"Last quarter against second: {growth:+.1%}; peak {max(resident_bytes) / 1e6:.0f} MB")
    sys.exit(growth > MAX_GROWTH or max(resident_bytes) >= MAX_RESIDENT_BYTES)


if __name__ == "__main__":
    main()
