"""Time Oarlock against its peers, and update the measured rows in docs/performance.md."""

import argparse
import contextlib
import os
import re
import signal
import sys
import time
from importlib.metadata import version
from pathlib import Path

from benchmarks import footprint, ocr, report, results, tuned
from benchmarks.candidates import (
    CLIENT_COUNT,
    CORE_COUNT,
    OARLOCK,
    PADDLE_ENVIRONMENTS,
    make_engine_candidates,
    make_kserve_candidate,
    make_library_candidates,
    make_native_client_candidate,
    make_paddle_candidates,
    start_servers,
)
from benchmarks.comparison import Comparison, TimeBudget
from benchmarks.environments import ensure_python
from benchmarks.suite import EVERY_PUBLIC_MODEL, SHAPE_KINDS, SUITE, TEST_SHAPE

TARGETS = {
    "grpc": "served over gRPC, against Triton",
    "http": "served over HTTP, against Triton",
    "paddle": "in process, against Paddle Inference",
    "engines": "in process, against OpenVINO and ONNX Runtime",
    "footprint": "start-up and memory, against Triton",
    "ocr": "the OCR pipeline, against RapidOCR",
    "tuned": "after `oarlock tune`, against OpenVINO and ONNX Runtime in float32",
    "every-model": "every public model in process, against Paddle Inference; not run by default",
}


def parse_arguments():
    epilog = "targets:\n" + "\n".join(f"  {name:13}{description}" for name, description in TARGETS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    model_names = sorted({workload.name for workload in SUITE + EVERY_PUBLIC_MODEL + tuned.WORKLOADS})
    parser.add_argument("--target", nargs="+", choices=TARGETS, default=list(TARGETS)[:-1], metavar="TARGET")
    parser.add_argument("--model", nargs="+", choices=model_names, default=model_names, metavar="MODEL")
    parser.add_argument("--shape", nargs="+", choices=SHAPE_KINDS, default=SHAPE_KINDS)
    parser.add_argument("--seconds", type=float, default=0.6, help="measurement time for each candidate in each row")
    parser.add_argument("--rounds", type=int, default=3, help="the number of rounds into which --seconds is divided")
    parser.add_argument("--dry", action="store_true", help="print the results and write no file")
    parser.add_argument("--verbose", action="store_true", help="print the error when a peer cannot run a model")
    parser.add_argument("--report", action="store_true", help="only regenerate docs/performance.md from results.json")
    arguments = parser.parse_args()
    if not arguments.report and not os.environ.get("OARLOCK_TEST_DATA"):
        parser.error("OARLOCK_TEST_DATA must be set to the directory of public models")
    return arguments


class BenchmarkSession:
    def __init__(self, arguments):
        self.arguments = arguments
        self.budget = TimeBudget(arguments.seconds, arguments.rounds)
        self.tables = {}
        self.has_oarlock_failed = False
        self.start_time = time.monotonic()

    def select_workloads(self, workloads):
        return [workload for workload in workloads if workload.name in self.arguments.model]

    def measure_in_process(self, workload, targets, shape_kinds):
        candidates = make_library_candidates(workload)
        candidates += make_paddle_candidates(workload) if targets - {"engines"} else []
        candidates += make_engine_candidates(workload) if "engines" in targets else []
        for shape_kind in shape_kinds:
            comparison = self._create_comparison(workload, shape_kind)
            static_candidates = []
            if "engines" in targets and not comparison.is_random:
                shapes = {name: shape for name, (shape, _) in comparison.request_set.requests[0].items()}
                static_candidates = make_engine_candidates(workload, shapes)
            row = comparison.time_candidates(candidates + static_candidates)
            for target in sorted(targets, reverse=True):
                self._record_comparison(target, comparison, shape_kind, row)
            for candidate in static_candidates:
                candidate.unload_runner()
        for candidate in candidates:
            candidate.unload_runner()

    def measure_servers(self, workload, targets, shape_kinds):
        with contextlib.ExitStack() as exit_stack:
            servers = start_servers([workload], exit_stack)
            grpc_candidates, http_candidates = (
                [make_kserve_candidate(workload, server, protocol, name) for name, server in servers.items()]
                for protocol in ("grpc", "http")
            )
            grpc_candidates.append(make_native_client_candidate(workload, servers[OARLOCK]))
            for candidate in grpc_candidates + http_candidates:
                exit_stack.callback(candidate.unload_runner)
            for server in servers.values():
                server.wait_for_start()
            measurements = [
                ("grpc-latency", grpc_candidates, 1),
                ("grpc-throughput", grpc_candidates, CLIENT_COUNT),
                ("http-latency", http_candidates, 1),
            ]
            for shape_kind in shape_kinds:
                comparison = self._create_comparison(workload, shape_kind)
                for table_key, candidates, client_count in measurements:
                    if table_key.partition("-")[0] in targets:
                        row = comparison.time_candidates(candidates, client_count)
                        self._record_comparison(table_key, comparison, shape_kind, row)

    def measure_every_model(self):
        for workload in self.select_workloads(EVERY_PUBLIC_MODEL):
            self.measure_in_process(workload, {"every-model"}, [TEST_SHAPE])
        speedups = report.TABLES["every-model"].compute_speedups(self.tables)
        worst_keys = sorted(speedups, key=speedups.get)[:5]
        print("Worst:", ", ".join(f"{key.partition('/')[0]} {speedups[key]:.2f}" for key in worst_keys))

    def measure_footprint(self):
        rows = footprint.measure_footprint(self.budget.round_count)
        print(report.format_footprint_table(rows))
        for row_key, row in rows.items():
            self.store_row("footprint", row_key, row)

    def measure_ocr(self):
        for page, row in ocr.measure_pipeline(self.budget, self._log_failure):
            self.store_row("ocr", page, row)
        print(report.format_ocr_table(self.tables["ocr"]))

    def measure_tuned_models(self):
        for workload in self.select_workloads(tuned.WORKLOADS):
            tuned.tune_model(workload)
            self.store_row("tuned", workload.name, tuned.measure_tuned_model(workload, self.budget, self._log_failure))
        print(report.format_tuned_table(self.tables.get("tuned", {})))

    def store_row(self, table_key, row_key, row):
        self.tables.setdefault(table_key, {})[row_key] = row
        if not self.arguments.dry:
            results.save_row(table_key, row_key, row)

    def _create_comparison(self, workload, shape_kind):
        return Comparison(workload, workload.make_requests(shape_kind), self.budget, self._log_failure)

    def _record_comparison(self, table_key, comparison, shape_kind, row):
        table, model_name = report.TABLES[table_key], comparison.workload.name
        products = [product for product in table.products if product in row]
        row = {"input": comparison.request_set.label} | {product: row[product] for product in products}
        self.store_row(table_key, f"{model_name}/{shape_kind}", row)
        cells = ", ".join(f"{product} {table.format_cell(row, product)}" for product in products)
        speedup = str(results.compute_speedup(row, table.peers) or "-").replace("*", "")
        elapsed_seconds = time.monotonic() - self.start_time
        print(f"{elapsed_seconds:4.0f}s {table_key:15} {model_name:20} {shape_kind:6} {speedup:19} {cells}", flush=True)

    def _log_failure(self, candidate, failure, error):
        self.has_oarlock_failed |= candidate.is_oarlock
        if candidate.is_oarlock or self.arguments.verbose or candidate.server:
            label, message = report.FAILURE_LABELS[failure], str(error).strip()[-500:]
            print(f"{candidate.product} {candidate.configuration}: {label}: {message}", file=sys.stderr)


def describe_machine():
    cpu_match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    engines = f"OpenVINO {version('openvino')} and ONNX Runtime {version('onnxruntime')}"
    return f"{CORE_COUNT} cores of {cpu_match[1] if cpu_match else os.uname().machine}, with {engines}"


def main():
    arguments = parse_arguments()
    if arguments.report:
        return report.write_report()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # run the exit handlers, which kill suspended processes
    for environment in PADDLE_ENVIRONMENTS.values():
        ensure_python(environment)
    session, targets = BenchmarkSession(arguments), set(arguments.target)
    session.store_row("machine", "all", describe_machine())
    for workload in session.select_workloads(SUITE):
        if in_process_targets := targets & {"paddle", "engines"}:
            session.measure_in_process(workload, in_process_targets, arguments.shape)
        if server_targets := targets & {"grpc", "http"}:
            session.measure_servers(workload, server_targets, arguments.shape)
    if "every-model" in targets:
        session.measure_every_model()
    if "footprint" in targets:
        session.measure_footprint()
    if "ocr" in targets:
        session.measure_ocr()
    if "tuned" in targets:
        session.measure_tuned_models()
    print(report.format_summary(session.tables))
    if not arguments.dry:
        report.write_report()
    return int(session.has_oarlock_failed)


if __name__ == "__main__":
    sys.exit(main())
