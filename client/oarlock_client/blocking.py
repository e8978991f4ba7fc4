"""The blocking client."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import grpc

from oarlock_client import calls
from oarlock_client import executor_pb2 as pb
from oarlock_client.calls import Feeds, Fetch, Outputs
from oarlock_client.errors import OarlockError, UnavailableError


class Client(calls.BaseClient):
    """A thread-safe connection to one server or several."""

    _grpc_module = grpc

    def run(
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
        """Run a model, and return the outputs named in `fetch`, by default all.

        `convert` lets the server convert a feed's dtype if that is lossless. `layouts` names the feeds that are
        channels-last, as in `{"x": "NHWC"}`.
        """
        request = calls.run_request(model, feeds, fetch, version, convert, layouts, request_id)
        return calls.decode_run_response(
            self._call_with_retry(self._run_rpc, request, timeout, calls.model_hint(model, request))
        )

    def run_stream(
        self,
        model: str,
        items: Iterable[Feeds],
        fetch: Fetch = None,
        *,
        version: str | int | None = None,
        timeout: float | None = None,
        convert: bool = False,
        layouts: Mapping[str, str] | None = None,
    ) -> Iterator[Outputs | OarlockError]:
        """Yield, for each item in order, its outputs or its error. `timeout` applies to the whole stream."""
        stream = calls.StreamCodec(model, fetch, version, convert, layouts)

        def generate_requests() -> Iterator[bytes]:
            with stream.capture_iterator_error():
                yield from map(stream.encode_item, items)

        responses = self._run_stream_rpc(generate_requests(), timeout=timeout, metadata=self._metadata)
        try:
            yield from map(stream.decode_result, responses)
        except grpc.RpcError as error:
            raise calls.convert_rpc_error(error) from None
        finally:
            responses.cancel()
        stream.raise_iterator_error()

    def predict(
        self,
        name: str,
        image: bytes,
        *,
        version: str | int | None = None,
        timeout: float | None = None,
        request_id: str = "",
    ) -> calls.Prediction:
        """Run a pipeline on the bytes of an image file."""
        request = calls.encode_predict_request(name, image, version, request_id)
        return calls.decode_predict_response(
            self._call_with_retry(self._predict_rpc, request, timeout, calls.model_hint(name, request))
        )

    def list_models(self, *, timeout: float | None = None) -> list[pb.ModelStatus]:
        """Every version of every model, with its state and the reason for a failed load."""
        return list(self._call_with_retry(self._list_models_rpc, pb.ListModelsRequest(), timeout).models)

    def describe(
        self, model: str, version: str | int | None = None, *, timeout: float | None = None
    ) -> pb.ModelDescription:
        request = pb.DescribeModelRequest(model=model, version=calls.format_version(version))
        return self._call_with_retry(self._describe_rpc, request, timeout)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call_with_retry(self, method: Any, request: Any, timeout: float | None, headers: calls.Metadata = ()) -> Any:
        for call_options in self._iter_attempt_options(timeout, headers):
            try:
                return method(request, **call_options)
            except grpc.RpcError as error:
                last_error = calls.convert_rpc_error(error)
            if not isinstance(last_error, UnavailableError):
                break
        try:
            raise last_error
        finally:
            del last_error  # its traceback references this frame, and that cycle would keep the request alive
