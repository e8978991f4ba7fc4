"""The asyncio client. It has the same methods as `Client`."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from typing import Any, Self

import grpc

from oarlock_client import calls
from oarlock_client import executor_pb2 as pb
from oarlock_client.calls import Feeds, Fetch, Outputs
from oarlock_client.errors import OarlockError, UnavailableError


class AsyncClient(calls.BaseClient):
    """A connection to one server or several. Create it inside the event loop that will use it."""

    _grpc_module = grpc.aio

    async def run(
        self,
        model: str,
        feeds: Feeds,
        fetch: Fetch = None,
        *,
        version: str | int | None = None,
        timeout: float | None = None,
        convert: bool = False,
        layouts: Mapping[str, str] | None = None,
        request_id: str = "",
    ) -> Outputs:
        request = calls.run_request(model, feeds, fetch, version, convert, layouts, request_id)
        return calls.decode_run_response(
            await self._call_with_retry(self._run_rpc, request, timeout, calls.model_hint(model, request))
        )

    async def run_stream(
        self,
        model: str,
        items: Iterable[Feeds] | AsyncIterable[Feeds],
        fetch: Fetch = None,
        *,
        version: str | int | None = None,
        timeout: float | None = None,
        convert: bool = False,
        layouts: Mapping[str, str] | None = None,
    ) -> AsyncIterator[Outputs | OarlockError]:
        stream = calls.StreamCodec(model, fetch, version, convert, layouts)

        async def generate_requests() -> AsyncIterator[bytes]:
            with stream.capture_iterator_error():
                if isinstance(items, AsyncIterable):
                    async for feeds in items:
                        yield stream.encode_item(feeds)
                else:
                    for feeds in items:
                        yield stream.encode_item(feeds)

        responses = self._run_stream_rpc(generate_requests(), timeout=timeout, metadata=self._metadata)
        try:
            async for response in responses:
                yield stream.decode_result(response)
        except grpc.RpcError as error:
            raise calls.convert_rpc_error(error) from None
        finally:
            responses.cancel()
        stream.raise_iterator_error()

    async def predict(
        self,
        name: str,
        image: bytes,
        *,
        version: str | int | None = None,
        timeout: float | None = None,
        request_id: str = "",
    ) -> calls.Prediction:
        request = calls.encode_predict_request(name, image, version, request_id)
        return calls.decode_predict_response(
            await self._call_with_retry(self._predict_rpc, request, timeout, calls.model_hint(name, request))
        )

    async def list_models(self, *, timeout: float | None = None) -> list[pb.ModelStatus]:
        return list((await self._call_with_retry(self._list_models_rpc, pb.ListModelsRequest(), timeout)).models)

    async def describe(
        self, model: str, version: str | int | None = None, *, timeout: float | None = None
    ) -> pb.ModelDescription:
        request = pb.DescribeModelRequest(model=model, version=calls.format_version(version))
        return await self._call_with_retry(self._describe_rpc, request, timeout)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call_with_retry(
        self, method: Any, request: Any, timeout: float | None, headers: calls.Metadata = ()
    ) -> Any:
        for call_options in self._iter_attempt_options(timeout, headers):
            try:
                return await method(request, **call_options)
            except grpc.RpcError as error:
                last_error = calls.convert_rpc_error(error)
            if not isinstance(last_error, UnavailableError):
                break
        try:
            raise last_error
        finally:
            del last_error  # its traceback references this frame, and that cycle would keep the request alive
