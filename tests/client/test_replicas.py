import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from oarlock_client import Client, InvalidArgumentError, UnavailableError
from tests.support import tiny_models
from tests.support.server import RunningServer, wait_until


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_no_request_fails_when_one_of_two_servers_stops_under_load(tmp_path, stop_signal):
    servers = [
        RunningServer(tiny_models.save(tiny_models.affine(server_id), tmp_path / f"{server_id}/m"))
        for server_id in (1, 2)
    ]
    server_ids, stop_event = [], threading.Event()

    def call_until_stopped(row_count):
        while not stop_event.is_set():
            server_ids.append(client.run("m", {"x": np.zeros((row_count, 4), "float32")})["y"][0, 0])

    try:
        for server in servers:
            server.wait_for_log("ready")
        addresses = [servers[0].grpc_address, servers[1].grpc_address.replace("127.0.0.1", "localhost")]
        with Client(addresses) as client, ThreadPoolExecutor(4) as pool:
            futures = [pool.submit(call_until_stopped, row_count) for row_count in (1, 1, 40_000, 40_000)]
            try:
                wait_until(lambda: min(server_ids.count(1), server_ids.count(2)) > 20)
                servers[0].process.send_signal(stop_signal)
                servers[0].process.wait()
                response_count = len(server_ids)
                wait_until(lambda: len(server_ids) > response_count + 50 or any(future.done() for future in futures))
            finally:
                stop_event.set()
            for future in futures:
                future.result()
        assert set(server_ids[-20:]) == {2}
    finally:
        for server in servers:
            server.stop()


def test_call_without_server_raises_unavailable(tmp_path):
    with Client(f"unix:{tmp_path}/absent.sock") as client, pytest.raises(UnavailableError):
        client.list_models()


@pytest.mark.parametrize("addresses", [[], ["127.0.0.1:1", "no-port"]])
def test_invalid_addresses_are_rejected(addresses):
    with pytest.raises(InvalidArgumentError):
        Client(addresses)
