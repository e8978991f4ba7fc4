"""Requests per second from 32 clients, with and without batching, and where the server's time goes.

The small MLP costs far less than the gRPC call that carries it. The wide one has to stream its weights from memory
for each run, which is the case that batching is for. The echo has no work at all, and so shows the transport's limit.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import grpc
import numpy as np
import psutil

from benchmarks.load_clients import run_closed_loop
from oarlock_client import calls
from tests.support import tiny_models
from tests.support.server import running_server

MLPS = {"small": (256, 256, 256, 10), "wide": (256, 4096, 4096, 10)}


def measure_throughput(address, model, client_count, seconds):
    request = calls.run_request(model, {"x": np.ones((1, 256), "float32")}, None, None, False, None)
    with grpc.insecure_channel(address) as channel:
        run = channel.unary_unary(f"/{calls.SERVICE}/Run")

        def send(on_finish):
            run.future(request).add_done_callback(lambda call: on_finish(call.code().name))

        return run_closed_loop(send, client_count, seconds)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.batching", description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2, help="for each model in each round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as repository:
        programs = {"echo": tiny_models.echo()} | {size: tiny_models.mlp(widths) for size, widths in MLPS.items()}
        for name, program in programs.items():
            tiny_models.save(program, Path(repository, f"{name}_unbatched"), "max_batch_size: 1")
            if name in MLPS:
                tiny_models.save(program, Path(repository, f"{name}_batched"))
        with running_server(repository) as server:
            process = psutil.Process(server.process.pid)
            rates, cpu_seconds = defaultdict(list), defaultdict(list)
            for _ in range(arguments.rounds):
                for model in (status.name for status in server.client.list_models()):
                    initial_cpu_seconds = sum(process.cpu_times()[:2])
                    rate, request_count = measure_throughput(
                        server.grpc_address, model, arguments.clients, arguments.seconds
                    )
                    rates[model].append(rate)
                    cpu_seconds[model].append((sum(process.cpu_times()[:2]) - initial_cpu_seconds) / request_count)
            print("| Model | Requests/s | Rows per run | Server CPU per request, µs |\n|---|---|---|---|")
            for model, measured in rates.items():
                row_count, run_count = (
                    server.metric(f"oarlock_batch_size_{part}", model=model) for part in ("sum", "count")
                )
                rate = f"{statistics.median(measured):.0f} ({min(measured):.0f} to {max(measured):.0f})"
                cpu_microseconds = statistics.median(cpu_seconds[model]) * 1e6
                print(f"| {model} | {rate} | {row_count / run_count:.1f} | {cpu_microseconds:.0f} |")
    for size in MLPS:
        gain = statistics.median(rates[f"{size}_batched"]) / statistics.median(rates[f"{size}_unbatched"])
        print(f"Batching the {size} MLP: {gain:.1f}x")


if __name__ == "__main__":
    main()
