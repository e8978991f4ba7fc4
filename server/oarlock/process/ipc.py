"""Remote calls between the supervisor and its workers."""

import multiprocessing
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, NamedTuple, Self

from oarlock_client.errors import OarlockError, UnavailableError

SUPERVISOR_ID = -1


class IpcChannel(NamedTuple):
    """Uses abstract Unix sockets, which need no writable directory. `auth_key` authenticates each connection."""

    name: str
    auth_key: bytes

    @classmethod
    def create(cls) -> Self:
        return cls(f"oarlock.{secrets.token_hex(8)}", secrets.token_bytes(32))

    def serve_commands(self, process_id: int, handle_command: Callable[..., Any]) -> None:
        """Returns at once. Each command gets a thread."""
        listener = Listener(self._format_address(process_id), backlog=64, authkey=self.auth_key)

        def serve_connection(connection: Connection) -> None:
            with connection, suppress(OSError, EOFError):
                arguments = connection.recv()
                try:
                    connection.send(handle_command(*arguments))
                except OarlockError as error:
                    connection.send(error)

        def accept_connections() -> None:
            while True:
                with suppress(OSError, EOFError, multiprocessing.AuthenticationError):
                    threading.Thread(target=serve_connection, args=(listener.accept(),), daemon=True).start()

        threading.Thread(target=accept_connections, name="ipc", daemon=True).start()

    def send_command(self, process_id: int, *arguments: Any) -> Any:
        """Returns the command's result, or raises its OarlockError."""
        try:
            with Client(self._format_address(process_id), authkey=self.auth_key) as connection:
                connection.send(arguments)
                result = connection.recv()
        except (OSError, EOFError):
            raise UnavailableError("another process of the server did not respond") from None
        if isinstance(result, OarlockError):
            raise result
        return result

    def _format_address(self, process_id: int) -> str:
        return f"\0{self.name}.{process_id}"
