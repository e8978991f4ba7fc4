"""Serve the digits model, send it a held-out digit, and show the server's pass and GC metrics."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from rich import box
from rich.console import Console
from rich.table import Table

from oarlock_client import Client

DIGITS_DIRECTORY = Path(__file__).parent / "models" / "digits"
# A plain CNN compiles to one region, so the garbage collector frees little. With op_by_op it frees each op's output.
MODEL_SETTINGS = {"digits": "", "digits_op_by_op": "op_by_op: true\n"}
SHADES = " ░▒▓█"
GC_METRICS = ["gc_freed_vars_total", "gc_freed_bytes_total", "run_peak_bytes", "scopes_dropped_total", "scopes_alive"]

console = Console(highlight=False)


@contextlib.contextmanager
def run_server(models_directory):
    """Run `oarlock serve` on free ports, and yield the log record that holds their numbers."""
    options = ["--grpc-port", "0", "--http-port", "0", "--log-format", "json"]
    command = [sys.executable, "-m", "oarlock.cli", "serve", models_directory, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            listening_record = wait_until_ready(server)
            threading.Thread(target=server.stderr.read, daemon=True).start()  # a full pipe would block the server
            yield listening_record
        finally:
            server.terminate()
            server.wait()


def wait_until_ready(server):
    lines, records = [], {}
    for line in server.stderr:
        lines.append(line)
        if line.startswith("{"):
            record = json.loads(line)
            records[record["message"]] = record
        if "ready" in records:
            return records["listening"]
    sys.exit(f"The server did not start:\n{''.join(lines)}")


def read_metrics(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
        return [sample for family in families for sample in family.samples]


def select_samples(metrics, name, model="digits"):
    return [sample for sample in metrics if sample.name == f"oarlock_{name}" and sample.labels["model"] == model]


def show_table(title, columns, rows):
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    for index, column in enumerate(columns):
        table.add_column(column, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row)
    console.print(table)


def show_passes(metrics):
    rewrites = {sample.labels["pass"]: sample.value for sample in select_samples(metrics, "pass_rewrites")}
    seconds = {sample.labels["pass"]: sample.value for sample in select_samples(metrics, "pass_duration_seconds")}
    op_counts = ", ".join(
        f"{sample.value:.0f} {sample.labels['stage']}" for sample in select_samples(metrics, "program_ops")
    )
    rows = [(name, f"{count:.0f}", f"{seconds[name] * 1000:.1f}") for name, count in rewrites.items() if count]
    show_table(f"Passes at load (ops: {op_counts})", ["Pass", "Rewrites", "ms"], rows)


def show_garbage_collection(metrics):
    rows = [
        (f"oarlock_{name}", *(f"{select_samples(metrics, name, model)[0].value:,.0f}" for model in MODEL_SETTINGS))
        for name in GC_METRICS
    ]
    show_table("Garbage collection during that request", ["Metric", *MODEL_SETTINGS], rows)


def main():
    label, *pixels = np.loadtxt(DIGITS_DIRECTORY / "held_out.csv", "float32", delimiter=",")[3]
    image = np.reshape(pixels, (1, 1, 8, 8)) / 16

    with tempfile.TemporaryDirectory() as models_directory:
        for name, settings in MODEL_SETTINGS.items():
            (shutil.copytree(DIGITS_DIRECTORY, Path(models_directory, name)) / "oarlock.yaml").write_text(settings)
        console.print(f"Starting [bold]oarlock serve[/] with {' and '.join(MODEL_SETTINGS)} ...")
        with (
            run_server(models_directory) as listening_record,
            Client(f"127.0.0.1:{listening_record['grpc_port']}") as client,
        ):
            outputs = {name: client.run(name, {"image": image})["probabilities"][0] for name in MODEL_SETTINGS}
            metrics = read_metrics(listening_record["http_port"])

    console.print(f"\n[bold]Sent over gRPC: a handwritten {label:.0f}[/]\n")
    for row in image[0, 0]:
        console.print("  " + "".join(SHADES[round(intensity * 4)] * 2 for intensity in row))
    console.print()
    for name, probabilities in outputs.items():
        console.print(f"  {name} predicts [bold green]{probabilities.argmax()}[/] ({probabilities.max():.2%})")
    console.print()
    show_passes(metrics)
    show_garbage_collection(metrics)


if __name__ == "__main__":
    main()
