"""Load clients that send a request without waiting for its response, one for each API.

They send pre-encoded bytes. A full client would spend more than a core on thousands of requests a second.
"""

import asyncio
import json
import re
import socket
import threading
import time
from queue import SimpleQueue

import grpc
import uvloop
from tritonclient.grpc import service_pb2

from oarlock_client import calls
from oarlock_client.channel import MAX_MESSAGE_BYTES, open_channel


def run_closed_loop(send, client_count, seconds):
    """Keep `client_count` calls in flight, and return the responses per second and their count.

    `send` starts one, and passes its status to its argument. One thread does all this, which leaves the server
    more of the machine than a thread for each client would.
    """
    finished_statuses, started_at, sent_count, statuses = SimpleQueue(), time.monotonic(), 0, set()
    while time.monotonic() < started_at + seconds:
        if sent_count >= client_count:
            statuses.add(finished_statuses.get())
        send(finished_statuses.put)
        sent_count += 1
    statuses.update(finished_statuses.get() for _ in range(min(sent_count, client_count)))
    assert statuses == {"OK"}, statuses
    return sent_count / (time.monotonic() - started_at), sent_count


class GrpcLoadClient:
    def __init__(self, server, method, request, metadata=()):
        self._channel = open_channel(grpc, server.grpc_address, None, MAX_MESSAGE_BYTES)
        self._call = self._channel.unary_unary(method, response_deserializer=len)
        self._request, self._metadata, self._open_calls = request, metadata, set()

    def send(self, timeout_seconds, on_finish):
        """`on_finish` is called with the name of the status, within `timeout_seconds`."""
        self._open_calls.add(call := self._call.future(self._request, timeout=timeout_seconds, metadata=self._metadata))
        call.add_done_callback(lambda call: (self._open_calls.discard(call), on_finish(call.code().name)))

    def close(self):
        self._channel.close()


def create_native_client(server, model, x):
    """As Oarlock's client calls, with the model's name in a header."""
    request = calls.run_request(model, {"x": x}, None, None, False, None)
    return GrpcLoadClient(server, f"/{calls.SERVICE}/Run", request, calls.model_hint(model, request))


def create_kserve_client(server, model, x):
    """As tritonclient calls, with the model's name only inside the request."""
    request = service_pb2.ModelInferRequest(
        model_name=model, inputs=[{"name": "x", "datatype": "FP32", "shape": x.shape}], raw_input_contents=[x.tobytes()]
    )
    return GrpcLoadClient(server, "/inference.GRPCInferenceService/ModelInfer", request.SerializeToString())


class HttpLoadClient:
    """Keeps its connections for reuse, and disconnects at the deadline without having stated it, as HTTP clients do."""

    def __init__(self, server, model, x):
        tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
        text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
        self._request = (
            f"POST /v2/models/{model}/infer HTTP/1.1\r\nhost: {server.http_address}\r\n"
            f"content-length: {len(text) + x.nbytes}\r\ninference-header-content-length: {len(text)}\r\n\r\n{text}"
        ).encode() + x.tobytes()
        self._address, self._idle_connections, self._loop = server.http_address.split(":"), [], uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def send(self, timeout_seconds, on_finish):
        status = asyncio.run_coroutine_threadsafe(self._post(timeout_seconds), self._loop)
        status.add_done_callback(lambda status: on_finish(status.result()))

    async def _post(self, timeout_seconds):
        writer = None
        try:
            async with asyncio.timeout(timeout_seconds):
                reader, writer = self._idle_connections.pop() if self._idle_connections else await self._connect()
                writer.write(self._request)
                await writer.drain()
                headers = await reader.readuntil(b"\r\n\r\n")
                remaining_bytes = int(re.search(rb"\ncontent-length: (\d+)", headers)[1])
                while remaining_bytes and (chunk := await reader.read(remaining_bytes)):
                    remaining_bytes -= len(chunk)
        except (OSError, EOFError) as error:
            if writer:
                writer.transport.abort()
            return type(error).__name__
        self._idle_connections.append((reader, writer))
        return "OK" if headers[9:12] == b"200" else headers[9:12].decode()

    async def _connect(self):
        """On loopback, each new connection would at once get megabytes of buffer, which outlives a disconnect."""
        reader, writer = await asyncio.open_connection(*self._address)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 256 << 10)
        return reader, writer

    def close(self):
        for _, writer in self._idle_connections:
            self._loop.call_soon_threadsafe(writer.close)
        self._loop.call_soon_threadsafe(self._loop.stop)


LOAD_CLIENTS = {"native": create_native_client, "kserve": create_kserve_client, "http": HttpLoadClient}
