"""Reads request bodies within the size and time limits, and decodes them."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import pydantic_core
from starlette.requests import Request

from oarlock_client.errors import (
    CancelledError,
    DeadlineExceededError,
    InvalidArgumentError,
    ResourceExhaustedError,
    TooLargeError,
)

_UPLOAD_STALL_SECONDS = 60


class BodyReader:
    """Bodies count against `max_buffered_bytes` from their first byte, as any number of clients may upload at once."""

    def __init__(self, max_buffered_bytes: int) -> None:
        self._max_buffered_bytes = max_buffered_bytes
        self._buffered_bytes = 0

    @asynccontextmanager
    async def read_chunks(self, request: Request, max_bytes: int) -> AsyncIterator[list[bytes]]:
        if int(request.headers.get("content-length", 0)) > max_bytes:
            raise _make_too_large_error(max_bytes)
        chunks: list[bytes] = []
        byte_count, has_more = 0, True
        try:
            while has_more:
                # An upload that has started holds memory, so it may not stall indefinitely.
                chunk, has_more = await _receive_chunk(request, _UPLOAD_STALL_SECONDS if byte_count else None)
                chunks.append(chunk)
                byte_count += len(chunk)
                self._buffered_bytes += len(chunk)
                if byte_count > max_bytes:
                    raise _make_too_large_error(max_bytes)
                if self._buffered_bytes > self._max_buffered_bytes:
                    raise ResourceExhaustedError(
                        f"buffered request bodies exceed {self._max_buffered_bytes} bytes, "
                        "2 * (max_queued_bytes + max_message_bytes); retry later"
                    )
            yield chunks
        finally:
            chunks.clear()
            self._buffered_bytes -= byte_count


def decompress_body(chunks: list[bytes], request: Request, max_bytes: int) -> bytes:
    """Empties `chunks`, so that the body is held only once."""
    body = b"".join(chunks)
    chunks.clear()
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise InvalidArgumentError(f"the content encoding is {encoding!r}; expected gzip or deflate")
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # accepts either header
    try:
        body = decompressor.decompress(body, max_bytes + 1)
    except zlib.error as error:
        raise InvalidArgumentError(f"the body is not valid {encoding}: {error}") from None
    if len(body) > max_bytes:
        raise _make_too_large_error(max_bytes)
    if not decompressor.eof or decompressor.unused_data:
        raise InvalidArgumentError(f"the body is not exactly one complete {encoding} stream")
    return body


def parse_json_object(content: bytes) -> dict[str, Any]:
    try:
        document = pydantic_core.from_json(content.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise InvalidArgumentError(f"the body is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InvalidArgumentError("the body must be a JSON object")
    return document


async def _receive_chunk(request: Request, timeout_seconds: float | None) -> tuple[bytes, bool]:
    try:
        async with asyncio.timeout(timeout_seconds):
            event = await request.receive()
    except TimeoutError:
        raise DeadlineExceededError(f"the upload of the body stalled for {timeout_seconds} seconds") from None
    if event["type"] == "http.disconnect":
        raise CancelledError("the client disconnected")
    return event["body"], event["more_body"]


def _make_too_large_error(max_bytes: int) -> TooLargeError:
    return TooLargeError(f"the body is larger than {max_bytes} bytes (for inference, that limit is max_message_bytes)")
