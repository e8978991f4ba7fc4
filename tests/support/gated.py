"""A server in the test's own process. Its runs wait at a gate, and its clock moves only when the test advances it."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from oarlock.process.lifecycle import ModelServer
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.servables import load_servable
from oarlock.serving.settings import Settings
from tests.support.server import TIMEOUT_SECONDS, Endpoints, wait_until

ROW = {"x": np.ones((1, 4), "float32")}
JSON_ROW = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 1, 1, 1]}]}


class ManualClock:
    """It starts far ahead of time.monotonic, so that the runtime, which reads the real clock, sees no deadline pass."""

    def __init__(self):
        self.now = float(int(time.monotonic()) + 10**6)

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class GatedServer(Endpoints):
    def __init__(self, path, **settings):
        self.runs = []  # the model's name and the feeds of each run, as it reaches the gate
        self.gate = threading.Event()
        self.gate.set()
        self.gated_models = None  # the names of the models that wait at the gate; None for all
        self.clock = ManualClock()
        defaults = {"paths": [path], "grpc_port": 0, "http_port": 0, "threads": 1, "poll_seconds": 0}
        self.service = InferenceService(Settings(**defaults | settings), 0, self._load_servable, self.clock)
        self.model_server = ModelServer(self.service)
        self.service.repository.discover_models()
        self.model_server.listen()
        self.grpc_address = f"127.0.0.1:{self.model_server.grpc_port}"
        self.http_address = f"127.0.0.1:{self.model_server.http_port}"

    def _load_servable(self, snapshot, defaults):
        servable = load_servable(snapshot, defaults)
        run_validated = servable.model.run_validated

        def run_after_gate(feeds, *arguments):
            self.runs.append((snapshot.name, feeds))
            if self.gated_models is None or snapshot.name in self.gated_models:
                assert self.gate.wait(TIMEOUT_SECONDS)
            return run_validated(feeds, *arguments)

        servable.model.run_validated = run_after_gate
        return servable

    def get_queue(self, name):
        return self.service.repository.get_handle(name).queue

    def occupy_slot(self, executor, name, feeds):
        """Close the gate, and return the future of a request once it is waiting there."""
        self.gate.clear()
        run_count = len(self.runs)
        future = executor.submit(self.client.run, name, feeds)
        wait_until(lambda: len(self.runs) > run_count)
        return future

    def enqueue_request(self, executor, name, feeds, **options):
        """Send a request, and return its future once it is waiting for a slot."""
        waiting_count = self.get_queue(name).waiting_count
        future = executor.submit(self.client.run, name, feeds, **options)
        wait_until(lambda: self.get_queue(name).waiting_count > waiting_count)
        return future

    @contextmanager
    def send_and_disconnect(self, name):
        """Send a row over HTTP, and disconnect at the end of the block."""
        body = json.dumps(JSON_ROW)
        request = f"POST /v2/models/{name}/infer HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n{body}"
        with socket.create_connection(self.http_address.split(":")) as connection:
            connection.sendall(request.encode())
            yield

    def run_together(self, name, requests):
        """Queue all of `requests`, then open the gate. Returns the rows or sequences of each run, and the futures."""
        with ThreadPoolExecutor(len(requests) + 1) as executor:
            try:
                self.occupy_slot(executor, name, requests[0])
                run_count = len(self.runs)
                futures = [self.enqueue_request(executor, name, feeds) for feeds in requests]
            finally:
                self.gate.set()
        first_feeds = [next(iter(feeds.values())) for _, feeds in self.runs[run_count:]]
        return [len(feed.lod[0]) - 1 if hasattr(feed, "lod") else len(feed) for feed in first_feeds], futures


@contextmanager
def gated_server(path, *, load=True, **settings):
    server = GatedServer(path, **settings)
    try:
        if load:
            server.model_server.load_models()
        yield server
    finally:
        server.gate.set()
        server.disconnect()
        server.model_server.stop()
        server.service.repository.close()
