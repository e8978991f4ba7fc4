"""The gRPC channel: address resolution, load balancing, retries and transport options."""

import json
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from oarlock_client.errors import InvalidArgumentError, UnavailableError

MAX_MESSAGE_BYTES = 256 * 1024 * 1024

# Inference is idempotent, so a call is safe to retry. A server that is shutting down cancels unstarted calls.
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [
        {
            "name": [{}],
            "retryPolicy": {
                "maxAttempts": 4,
                "initialBackoff": "0.02s",
                "maxBackoff": "0.5s",
                "backoffMultiplier": 3,
                "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
            },
        }
    ],
}


@dataclass(frozen=True)
class Tls:
    """PEM files for TLS. Without `ca`, the default root CAs are trusted; `cert` and `key` are for mutual TLS."""

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None
    server_name: str | None = None  # the name in the server's certificate, if not the first address's host

    def load_credentials(self) -> grpc.ChannelCredentials:
        try:
            ca, key, cert = (Path(file).read_bytes() if file else None for file in (self.ca, self.key, self.cert))
        except OSError as error:
            raise InvalidArgumentError(f"cannot read {error.filename}: {error.strerror}") from None
        if (key is None) != (cert is None):
            raise InvalidArgumentError("mutual TLS needs both cert and key")
        return grpc.ssl_channel_credentials(ca, key, cert)


def transport_options(max_message_bytes: int) -> list[tuple[str, Any]]:
    """Options for both client and server. Larger frames, windows and read chunks made no measurable difference."""
    return [
        ("grpc.max_receive_message_length", max_message_bytes),
        ("grpc.max_send_message_length", -1),
        ("grpc.enable_channelz", 0),
    ]


def open_channel(grpc_module: Any, address: str | Sequence[str], tls: Tls | None, max_message_bytes: int) -> Any:
    """Open a channel with `grpc_module`, which is `grpc` or `grpc.aio`."""
    addresses = [address] if isinstance(address, str) else list(address)
    if not addresses:
        raise InvalidArgumentError("address is empty; expected at least one HOST:PORT, such as 'localhost:8001'")
    if urls := [url for url in addresses if url.lower().startswith(("http://", "https://", "grpc://"))]:
        raise InvalidArgumentError(f"address {urls[0]!r} is a URL; expected HOST:PORT, with the server's gRPC port")
    if not isinstance(tls, Tls | None):
        raise InvalidArgumentError(f"tls must be a Tls, such as Tls() for the default root CAs, got {tls!r}")
    _raise_malloc_thresholds()
    options = [
        *transport_options(max_message_bytes),
        ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
        ("grpc.service_config_disable_resolution", 1),
        ("grpc.per_rpc_retry_buffer_size", max_message_bytes),  # by default, no call over 256 KiB is retried
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 2000),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),  # a rollout can replace every pod within the default 30 s
        ("grpc.use_local_subchannel_pool", 1),  # one connection per client, to spread clients over workers
    ]
    target = addresses[0]
    if len(addresses) > 1:
        target = _resolve_ipv6_target(addresses)
        options.append(("grpc.default_authority", addresses[0]))
    if tls is None:
        return grpc_module.insecure_channel(target, options)
    if tls.server_name:
        options.append(("grpc.ssl_target_name_override", tls.server_name))
    return grpc_module.secure_channel(target, tls.load_credentials(), options)


def _raise_malloc_thresholds() -> None:
    """Allocate and free a 31 MiB block, so that glibc's malloc reuses large buffers instead of unmapping them.

    glibc retains freed memory only up to twice the largest block under 32 MiB that has been freed. gRPC copies a
    message several times, so without this a large call spends most of its time in page faults. The block is never
    written, so it uses no physical memory.
    """
    np.empty(31 * 1024 * 1024, np.uint8)


def _resolve_ipv6_target(addresses: list[str]) -> str:
    """gRPC accepts a list only of IP addresses of one family, so IPv4 addresses are mapped to IPv6."""
    endpoints = []
    for address in addresses:
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal()):
            raise InvalidArgumentError(f"address {address!r} is not of the form HOST:PORT")
        try:
            address_infos = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise UnavailableError(f"cannot resolve {host!r}: {error}") from None
        for family, *_, (ip, *_) in address_infos:
            endpoints.append(f"[{ip}]:{port}" if family == socket.AF_INET6 else f"[::ffff:{ip}]:{port}")
    return "ipv6:" + ",".join(dict.fromkeys(endpoints))
