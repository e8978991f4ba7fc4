"""What is timed: Oarlock, and each peer in every configuration that might be its fastest."""

import contextlib
import itertools
import os
from dataclasses import dataclass, field
from functools import cache

import psutil

from benchmarks.contenders import COMPILE_CACHE_DIRECTORY, WORKER_VARIABLES, worker
from benchmarks.environments import ensure_python
from benchmarks.servers import BenchmarkServer, OarlockServer, TritonServer
from tests.oracle.paddles import hash_values
from tests.oracle.workers import WorkerError, WorkerProcess
from tests.support.data import CACHE_DIRECTORY

CORE_COUNT = len(os.sched_getaffinity(0))
CLIENT_COUNT = 8

# Product names, which are also keys in results.json.
OARLOCK, OARLOCK_NATIVE_CLIENT, TRITON = "Oarlock", "Oarlock, own client", "Triton"
PADDLE_ENVIRONMENTS = {"Paddle 2.6.2": "paddle2", "Paddle 3.3.1": "paddle3"}
OPENVINO, STATIC_OPENVINO, ONNX_RUNTIME = "OpenVINO", "OpenVINO static", "ONNX Runtime"

_candidate_ids = itertools.count()


@dataclass(eq=False)
class BenchmarkCandidate:
    """One configuration of a product: an instance of a class of `in_worker/runners.py`, in a worker process."""

    product: str
    worker: WorkerProcess
    runner_class: str
    runner_arguments: dict
    server: BenchmarkServer | None = None
    configuration: str = ""
    client_count: int = 1
    is_secondary: bool = False  # tried only if the product's earlier configurations fail or have very short requests
    is_loaded: bool = False
    load_seconds: float = 0.0
    failure: str | None = None
    id: int = field(default_factory=lambda: next(_candidate_ids))

    @property
    def is_oarlock(self):
        return self.product in (OARLOCK, OARLOCK_NATIVE_CLIENT)

    def load_runner(self):
        if not self.is_loaded:
            if self.server:
                self.server.wait_until_ready()
            self.load_seconds = self._call_worker(
                "load_runner", self.runner_class, self.runner_arguments, self.client_count
            )
            if isinstance(self.server, OarlockServer):
                self.load_seconds = self.server.get_load_seconds()
            self.is_loaded = True

    def unload_runner(self):
        if self.is_loaded and self.worker.process:
            with self.resume_processes(), contextlib.suppress(WorkerError):
                self._call_worker("unload_runner")
        self.is_loaded = False

    def set_requests(self, request_set):
        self._call_worker("set_requests", request_set.source_arrays, request_set.requests)

    def run_request(self, index):
        return self._call_worker("run_request", index)

    def time_requests(self, start, request_count, client_count):
        """Seconds per request, for `request_count` requests from index `start`."""
        return self._call_worker("time_requests", start, request_count, client_count)

    def list_processes(self):
        worker_processes = [psutil.Process(self.worker.process.pid)] if self.worker.process else []
        return worker_processes + (self.server.list_processes() if self.server else [])

    @contextlib.contextmanager
    def resume_processes(self):
        """Idle thread pools spin, so a candidate's processes are suspended outside this block."""
        self._signal_processes(psutil.Process.resume)
        try:
            yield
        finally:
            self._signal_processes(psutil.Process.suspend)

    def _call_worker(self, function, *arguments):
        return self.worker.run(f"timing:{function}", self.id, *arguments)

    def _signal_processes(self, send_signal):
        for process in self.list_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                send_signal(process)


def make_library_candidates(workload):
    arguments = {"model_directory": str(workload.get_directory())}
    return [BenchmarkCandidate(OARLOCK, worker(None, OARLOCK), "OarlockLibraryRunner", arguments)]


def make_paddle_candidates(workload):
    directory = workload.get_directory()
    return [
        candidate
        for product, environment in PADDLE_ENVIRONMENTS.items()
        if environment == "paddle3" or not _is_pir(directory)  # PIR crashes 2.6.2
        for candidate in _vary_threads(product, worker(environment), "PaddleRunner", model_directory=str(directory))
    ]


def make_engine_candidates(workload, shapes=None):
    """OpenVINO on the Paddle file and on its ONNX form, and ONNX Runtime. With `shapes`, only static OpenVINO."""
    if any(lod for _, lod in workload.make_requests("small").requests[0].values()):
        return []  # neither engine supports LoD
    directory = workload.get_directory()
    product = STATIC_OPENVINO if shapes else OPENVINO
    candidates = []
    for file in [*map(str, directory.glob("*.pdmodel")), *_convert_to_onnx(directory)]:
        openvino_candidates = _vary_threads(product, worker(None, product), "OpenVinoRunner", file=file, shapes=shapes)
        openvino_candidates[0].is_secondary = bool(candidates)
        candidates += openvino_candidates
        if file.endswith(".onnx") and not shapes:
            candidates += _vary_threads(ONNX_RUNTIME, worker(None, ONNX_RUNTIME), "OnnxRuntimeRunner", file=file)
    return candidates


def start_servers(workloads, exit_stack):
    """{configuration: server}. Each server is stopped when `exit_stack` closes."""
    factories = {
        OARLOCK: lambda: OarlockServer(workloads, COMPILE_CACHE_DIRECTORY),
        f"1 instance of {CORE_COUNT} threads": lambda: TritonServer(workloads, 1, CORE_COUNT, batching=True),
        f"{CORE_COUNT} instances of 1 thread": lambda: TritonServer(workloads, CORE_COUNT, 1, batching=False),
    }
    servers = {}
    for configuration, start_server in factories.items():
        servers[configuration] = start_server()
        exit_stack.callback(servers[configuration].stop)
    return servers


def make_kserve_candidate(workload, server, protocol, configuration=""):
    arguments = {
        "address": server.get_address(protocol),
        "model_name": workload.name,
        "protocol": protocol,
        "output_names": list(workload.compute_expected_outputs(workload.make_requests("small").make_feeds(0))),
    }
    is_oarlock = isinstance(server, OarlockServer)
    return BenchmarkCandidate(
        OARLOCK if is_oarlock else TRITON,
        worker("triton", "client"),
        "TritonClientRunner",
        arguments,
        server,
        configuration="" if is_oarlock else configuration,
        client_count=CLIENT_COUNT if protocol == "grpc" else 1,
    )


def make_native_client_candidate(workload, server):
    arguments = {"address": server.get_address("grpc"), "model_name": workload.name}
    process = worker(None, OARLOCK_NATIVE_CLIENT)
    return BenchmarkCandidate(
        OARLOCK_NATIVE_CLIENT, process, "OarlockClientRunner", arguments, server, client_count=CLIENT_COUNT
    )


def _vary_threads(product, process, runner_class, **arguments):
    """A candidate with a thread per core, and a secondary one with a single thread."""
    return [
        BenchmarkCandidate(
            product,
            process,
            runner_class,
            arguments | {"thread_count": thread_count},
            configuration=f"{thread_count} threads",
            is_secondary=thread_count < CORE_COUNT,
        )
        for thread_count in dict.fromkeys([CORE_COUNT, 1])
    ]


def _is_pir(model_directory):
    return any(model_directory.glob("*.json"))


@cache
def _convert_to_onnx(model_directory):
    """A list of the model's ONNX file, empty if paddle2onnx cannot convert it."""
    onnx_path = CACHE_DIRECTORY / "benchmarks" / f"{hash_values(str(model_directory))}.onnx"
    if not onnx_path.exists():
        onnx_path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = onnx_path.with_suffix(".partial")
        partial_path.write_bytes(b"")
        python = ensure_python("paddle2onnx" if _is_pir(model_directory) else "triton")
        converter = WorkerProcess(python, WORKER_VARIABLES)
        with contextlib.suppress(WorkerError):
            converter.run("to_onnx:convert_model", str(model_directory), str(partial_path))
        converter.stop()
        partial_path.replace(onnx_path)
    return [str(onnx_path)] if onnx_path.stat().st_size else []
