"""Offer a server ten times its capacity, with deadlines, and count the responses that arrive in time.

The server holds all three models, and gets half of the cores. The load gets the other half, so that generating it takes
nothing from the server.
"""

import argparse
import itertools
import os
import statistics
import threading
import time
from collections import Counter
from contextlib import closing
from functools import partial
from queue import SimpleQueue

import numpy as np
import psutil

from benchmarks.load_clients import LOAD_CLIENTS, run_closed_loop
from tests.support.data import shared
from tests.support.server import TIMEOUT_SECONDS, running_server

SHAPES = {"ocrv4_det": (1, 3, 640, 640), "ocrv4_rec": (6, 3, 48, 320), "ocr_cls": (6, 3, 48, 192)}


def measure_capacity(client, client_count, seconds):
    """Responses per second, for clients that each wait for a response before sending again."""
    return run_closed_loop(partial(client.send, TIMEOUT_SECONDS), client_count, seconds)[0]


def send_flood(client, rate, seconds, deadline):
    """Send at random times, regardless of responses. Returns each request's status and when it finished."""
    outcomes, started_at = SimpleQueue(), time.monotonic()
    send_times = np.sort(np.random.default_rng(0).uniform(0, seconds, int(rate * seconds)))
    for offset_seconds in send_times.tolist():
        if (delay_seconds := started_at + offset_seconds - time.monotonic()) > 0:
            time.sleep(delay_seconds)
        client.send(deadline, lambda status: outcomes.put((status, time.monotonic() - started_at)))
    return [outcomes.get() for _ in send_times]


def monitor_server(server, stop, samples):
    process = psutil.Process(server.process.pid)
    while not stop.wait(0.25):
        started_at = time.monotonic()
        server.http.get("/v2/health/ready").raise_for_status()
        samples.append((time.monotonic() - started_at, process.memory_info().rss))


def measure_goodput(server, client, slot_count, arguments):
    """Each flood is compared with the capacity just before and after it, since a machine's speed drifts."""
    server.http.get("/v2/health/ready")  # so that creating the client is not timed
    measure_capacity(client, 4 * slot_count, arguments.warm_up)
    capacities = [measure_capacity(client, 4 * slot_count, arguments.seconds / 3)]
    shares, offered, statuses, samples = [], [], Counter(), []
    for _ in range(arguments.rounds):
        deadline = arguments.deadline or max(0.1, 5 * slot_count / capacities[-1])
        stop = threading.Event()
        monitor = threading.Thread(target=monitor_server, args=(server, stop, samples))
        monitor.start()
        outcomes = send_flood(client, arguments.times * capacities[-1], arguments.seconds, deadline)
        stop.set()
        monitor.join()
        measure_capacity(client, 4 * slot_count, deadline)  # drains what the flood has left
        capacities.append(measure_capacity(client, 4 * slot_count, arguments.seconds / 3))
        capacity = statistics.mean(capacities[-2:])
        success_times = [offset_seconds for status, offset_seconds in outcomes if status == "OK"]
        shares.append(len(success_times) / max([arguments.seconds, *success_times]) / capacity)
        offered.append(len(outcomes) / max(arguments.seconds, outcomes[-1][1] - deadline) / capacity)
        statuses.update(status for status, _ in outcomes)
    health_seconds, resident_bytes = zip(*samples, strict=True)
    return (
        f"capacity {statistics.median(capacities):.1f}/s, offered {statistics.median(offered):.1f}x "
        f"with {deadline * 1e3:.0f} ms deadlines; useful {statistics.median(shares):.0%} "
        f"({min(shares):.0%} to {max(shares):.0%}); slowest health check {max(health_seconds) * 1e3:.0f} ms; "
        f"peak {max(resident_bytes) >> 20} MiB; {dict(statuses)}"
    )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.overload", description=__doc__)
    parser.add_argument("--model", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--api", nargs="+", choices=LOAD_CLIENTS, default=list(LOAD_CLIENTS))
    parser.add_argument("--times", type=float, default=10, help="the load, as a multiple of capacity")
    parser.add_argument("--deadline", type=float, help="seconds; by default five runs, and at least 0.1")
    parser.add_argument("--seconds", type=float, default=10, help="of overload in each round")
    parser.add_argument("--warm-up", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if len(cores) < 2 or not os.environ.get("OARLOCK_TEST_DATA"):
        parser.error("this needs two cores, and OARLOCK_TEST_DATA to name the directory of public models")
    slot_count = len(cores) // 2
    for model, api in itertools.product(arguments.model, arguments.api):
        os.sched_setaffinity(0, cores[:slot_count])
        with running_server(*(shared("models", name) for name in SHAPES)) as server:
            for thread in psutil.Process().threads():
                os.sched_setaffinity(thread.id, cores[slot_count:])
            x = np.random.default_rng(0).standard_normal(SHAPES[model], "float32")
            with closing(LOAD_CLIENTS[api](server, model, x)) as client:
                print(f"{model} {api}: {measure_goodput(server, client, slot_count, arguments)}", flush=True)


if __name__ == "__main__":
    main()
