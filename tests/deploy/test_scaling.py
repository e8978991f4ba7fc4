"""A client of a headless Service follows its replicas. A name server on loopback replaces the cluster's."""

import socket
import socketserver
import struct
import threading
from contextlib import ExitStack

import numpy as np

from oarlock_client import Client
from tests.support import tiny_models
from tests.support.server import running_server, wait_until


class DnsHandler(socketserver.BaseRequestHandler):
    def handle(self):
        query, sender = self.request
        end = query.index(0, 12) + 5
        addresses = self.server.addresses if query[end - 4 : end - 2] == b"\0\1" else []  # only for a type A query
        records = [struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address) for address in addresses]
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(records), 0, 0)
        sender.sendto(header + query[12:end] + b"".join(records), self.client_address)


def test_busy_client_finds_new_replica_and_loses_no_request(tmp_path):
    def start_replica(replica_number, port):
        model = tiny_models.save(tiny_models.affine(replica_number), tmp_path / f"{replica_number}/m")
        options = ["--host", f"127.0.0.{replica_number}", "--grpc-port", port, "--max-connection-seconds", 0.5]
        return cleanup.enter_context(running_server(model, *options))

    def collect_replica_numbers():
        return {client.run("m", {"x": np.zeros((1, 4), "float32")})["y"][0, 0] for _ in range(20)}

    with ExitStack() as cleanup:
        name_server = cleanup.enter_context(socketserver.UDPServer(("127.0.0.1", 0), DnsHandler))
        name_server.addresses = ["127.0.0.1"]
        threading.Thread(target=name_server.serve_forever, args=[0.02]).start()
        cleanup.callback(name_server.shutdown)
        first = start_replica(1, 0)
        port = first.grpc_address.partition(":")[2]
        client = cleanup.enter_context(Client(f"dns://127.0.0.1:{name_server.server_address[1]}/oarlock.test.:{port}"))
        assert collect_replica_numbers() == {1}

        start_replica(2, port)
        name_server.addresses = ["127.0.0.1", "127.0.0.2"]
        wait_until(lambda: collect_replica_numbers() == {1, 2}, 60)
        first.stop()
        assert collect_replica_numbers() == {2}
