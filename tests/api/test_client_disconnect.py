"""An endless loop releases its slot when its client disconnects, even with no deadline."""

import asyncio

import httpx
import numpy as np
import pytest

from oarlock_client import AsyncClient
from tests.support import tiny_models
from tests.support.server import running_server, wait_until

UNREACHABLE_LIMIT = 1e30


async def call_over_grpc(server):
    async with AsyncClient(server.grpc_address) as client:
        await client.run("counter", {"x": np.array([UNREACHABLE_LIMIT], "float32")})


async def call_over_http(server):
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [UNREACHABLE_LIMIT]}]}
    async with httpx.AsyncClient(timeout=None, trust_env=False) as client:
        await client.post(f"http://{server.http_address}/v2/models/counter/infer", json=body)


@pytest.mark.parametrize("send_request", [call_over_grpc, call_over_http])
def test_loop_stops_when_its_client_disconnects(tmp_path, send_request):
    async def disconnect_during_run():
        task = asyncio.create_task(send_request(server))
        await asyncio.to_thread(wait_until, lambda: server.metric("oarlock_scopes_alive"))
        task.cancel()
        await asyncio.wait([task])

    with running_server(tiny_models.save(tiny_models.counter(), tmp_path / "counter")) as server:
        asyncio.run(disconnect_during_run())
        wait_until(lambda: server.metric("oarlock_requests_total", code="CANCELLED"))
        assert server.metric("oarlock_scopes_alive") == 0
        assert server.client.run("counter", {"x": np.array([3], "float32")})["y"].tolist() == [3]
