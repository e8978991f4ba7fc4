"""Oarlock and Triton as servers on loopback."""

import contextlib
import os
import re
import shutil
import signal
import socket
import sys
import sysconfig
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil

from benchmarks.contenders import IN_WORKER_DIRECTORY
from benchmarks.environments import ensure_python, site_packages
from tests.oracle.workers import IN_PADDLE_DIRECTORY

START_TIMEOUT_SECONDS = 180
TRITON_TYPES = {"float32": "TYPE_FP32", "int32": "TYPE_INT32", "int64": "TYPE_INT64"}
TRITON_MAX_BATCH_SIZE = 512  # rows; at least the row count of the largest request


class ServerStartError(Exception):
    """A server did not become ready."""


class BenchmarkServer:
    def __init__(self):
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="oarlock_benchmark_")
        self.directory = Path(self._temporary_directory.name)
        self._is_killed = False
        with (
            socket.create_server(("127.0.0.1", 0)) as grpc_socket,
            socket.create_server(("127.0.0.1", 0)) as http_socket,
        ):
            self.ports = {"grpc": grpc_socket.getsockname()[1], "http": http_socket.getsockname()[1]}

    def get_address(self, protocol):
        return f"127.0.0.1:{self.ports[protocol]}"

    def spawn_process(self, command, environment_variables):
        self.start_time = time.perf_counter()
        with (self.directory / "log").open("wb") as log:
            self.process = psutil.Popen(
                command, stdout=log, stderr=log, env=os.environ | environment_variables, process_group=0
            )

    def fetch_text(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.get_address('http')}{path}", timeout=5) as response:
            return response.read().decode()

    def wait_for_start(self):
        """Wait until the server is ready or has failed, so that its start-up overlaps no measurement."""
        with contextlib.suppress(ServerStartError):
            self.wait_until_ready()

    def wait_until_ready(self):
        while self.process.poll() is None and time.perf_counter() < self.start_time + START_TIMEOUT_SECONDS:
            with contextlib.suppress(OSError):
                self.fetch_text("/v2/health/ready")
                return
            time.sleep(0.02)
        log_lines = (self.directory / "log").read_text(errors="replace").splitlines()
        error_lines = [line for line in log_lines if re.search("fail|error", line, re.IGNORECASE)] or log_lines[-5:]
        raise ServerStartError("\n".join([*error_lines, f"the server is not ready; exit status {self.process.poll()}"]))

    def list_processes(self):
        if self.process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                return [self.process, *self.process.children(recursive=True)]
        self._kill_process_group()
        return []

    def _kill_process_group(self):
        """Triton's backend processes survive its crash, and would take CPU time from other candidates."""
        if not self._is_killed:
            self._is_killed = True
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def stop(self):
        self._kill_process_group()
        for shared_memory_file in Path("/dev/shm").glob(f"{self.directory.name}*"):
            shared_memory_file.unlink()
        self._temporary_directory.cleanup()


class OarlockServer(BenchmarkServer):
    """With every setting at its default."""

    def __init__(self, workloads, cache_directory):
        super().__init__()
        for workload in workloads:
            shutil.copytree(workload.get_directory(), self.directory / "models" / workload.name)
        ports = [f"--{protocol}-port={port}" for protocol, port in self.ports.items()]
        command = [Path(sys.executable).with_name("oarlock"), "serve", self.directory / "models", *ports]
        self.spawn_process(command, {"OARLOCK_CACHE_DIR": str(cache_directory)})

    def get_load_seconds(self):
        pattern = r"^oarlock_model_load_duration_seconds\S* (\S+)"
        return max(map(float, re.findall(pattern, self.fetch_text("/metrics"), re.MULTILINE)))


class TritonServer(BenchmarkServer):
    """The Triton server from the nvidia-pytriton wheel, running Paddle Inference with oneDNN."""

    def __init__(self, workloads, instance_count, thread_count, batching):
        super().__init__()
        packages_directory = site_packages("triton")
        triton_directory = packages_directory / "pytriton" / "tritonserver"
        stub = triton_directory / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
        backend_directory = self.directory / "backends" / "python"
        backend_directory.mkdir(parents=True)
        for file in [stub, *(triton_directory / "backends" / "python").iterdir()]:
            (backend_directory / file.name).symlink_to(file)
        for workload in workloads:
            model_directory = self.directory / "models" / workload.name
            (model_directory / "1").mkdir(parents=True)
            shutil.copy(IN_WORKER_DIRECTORY / "triton_model.py", model_directory / "1" / "model.py")
            config = _make_triton_config(workload, instance_count, thread_count, batching and workload.is_batchable)
            (model_directory / "config.pbtxt").write_text(config)
        command = [
            triton_directory / "bin" / "tritonserver",
            f"--model-repository={self.directory / 'models'}",
            f"--backend-directory={backend_directory.parent}",
            "--allow-metrics=false",
            "--disable-auto-complete-config",
            f"--backend-config=python,shm-region-prefix-name={self.directory.name}",
            *(f"--{protocol}-address=127.0.0.1" for protocol in self.ports),
            *(f"--{protocol}-port={port}" for protocol, port in self.ports.items()),
        ]
        environment_variables = {
            "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
            "PATH": f"{ensure_python('triton').parent}:{os.environ['PATH']}",  # selects the backend's environment
            "OMP_NUM_THREADS": str(thread_count),
        }
        self.spawn_process(command, environment_variables)


def _make_triton_config(workload, instance_count, thread_count, batching):
    def declare_tensor(direction, name, value):
        dims = [-1] * (len(value.shape) - batching)
        return f'{direction} {{ name: "{name}" data_type: {TRITON_TYPES[value.dtype.name]} dims: {dims} }}'

    feeds = workload.make_requests("small").make_feeds(0)
    offsets = {f"{name}.lod": np.array(value.lod[0]) for name, value in feeds.items() if hasattr(value, "lod")}
    paddle_packages = site_packages(workload.reference_paddle.environment.name)
    expected_outputs = workload.compute_expected_outputs(feeds)
    settings = {
        "model_directory": workload.get_directory(),
        "thread_count": thread_count,
        "python_path": f"{paddle_packages}:{IN_WORKER_DIRECTORY}:{IN_PADDLE_DIRECTORY}",
    }
    return "\n".join(
        [
            'backend: "python"',
            f"max_batch_size: {TRITON_MAX_BATCH_SIZE} dynamic_batching {{}}" if batching else "max_batch_size: 0",
            f"instance_group {{ count: {instance_count} kind: KIND_CPU }}",
            *(declare_tensor("input", name, value) for name, value in (feeds | offsets).items()),
            *(declare_tensor("output", name, value) for name, value in expected_outputs.items()),
            *(f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}' for key, value in settings.items()),
        ]
    )
