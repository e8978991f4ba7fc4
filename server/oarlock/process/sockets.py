"""Binds the server's ports."""

import socket

from oarlock_client.errors import UnavailableError


def bind_socket(host: str, port: int, *, reuse_port: bool = False) -> socket.socket:
    """A bound socket that is not yet listening. Other sockets with `reuse_port` may bind the same port."""
    try:
        addresses = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(addresses, key=lambda info: info[0])  # IPv4, if the name has both
        bound_socket = socket.socket(family, kind, protocol)
        bound_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if reuse_port:
            bound_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound_socket.bind(address)
    except (OSError, UnicodeError) as error:
        raise UnavailableError(f"cannot listen on {host} port {port}: {error}") from None
    return bound_socket
