"""The code that the blocking and asyncio clients share: RPC stubs, message encoding and error conversion."""

import json
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeAlias

import grpc
from numpy.typing import ArrayLike

from oarlock_client import codec, wire
from oarlock_client import executor_pb2 as pb
from oarlock_client.channel import MAX_MESSAGE_BYTES, Tls, open_channel
from oarlock_client.errors import InvalidArgumentError, OarlockError, make_error
from oarlock_client.lod import LoDTensor

Feeds: TypeAlias = Mapping[str, ArrayLike | LoDTensor]
Metadata: TypeAlias = tuple[tuple[str, str | bytes], ...]
Fetch: TypeAlias = str | Sequence[str] | None

SERVICE = pb.DESCRIPTOR.services_by_name["Executor"].full_name
MODEL_HEADER = "oarlock-model-bin"
_MODEL_HEADER_THRESHOLD_BYTES = 64 * 1024


class Outputs(dict[str, codec.Tensor]):
    """A model's outputs by name. `version` is the model version that produced them."""

    version = ""


class Prediction(dict[str, Any]):
    """A pipeline's result. `version` is the pipeline version that produced it."""

    version = ""


class BaseClient:
    _grpc_module: ClassVar[Any]

    def __init__(
        self,
        address: str | Sequence[str] = "localhost:8001",
        *,
        timeout: float | None = None,
        token: str | None = None,
        tls: Tls | None = None,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> None:
        """Calls are balanced round-robin over the addresses. `timeout` is the default for calls, in seconds."""
        token = token and token.lstrip("\ufeff").strip()  # the server strips its token file in the same way
        if token and not (token.isascii() and token.isprintable()):
            raise InvalidArgumentError("token must contain only printable ASCII characters")
        self._channel = channel = open_channel(self._grpc_module, address, tls, max_message_bytes)
        self._timeout = timeout
        self._metadata: Metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._run_rpc = channel.unary_unary(f"/{SERVICE}/Run", _registered_method=True)
        self._run_stream_rpc = channel.stream_stream(f"/{SERVICE}/RunStream")
        self._predict_rpc = channel.unary_unary(f"/{SERVICE}/Predict", None, pb.PredictResponse.FromString)
        self._list_models_rpc = self._make_unary_stub("ListModels", pb.ListModelsResponse)
        self._describe_rpc = self._make_unary_stub("DescribeModel", pb.ModelDescription)

    def _make_unary_stub(self, name: str, response_type: Any) -> Any:
        return self._channel.unary_unary(
            f"/{SERVICE}/{name}", lambda request: request.SerializeToString(), response_type.FromString
        )

    def _iter_attempt_options(self, timeout: float | None, headers: Metadata) -> Iterator[dict[str, Any]]:
        """Yield the options for a call, then for one retry. gRPC does not retry once a response has started."""
        timeout, started = self._timeout if timeout is None else timeout, time.monotonic()
        yield {"timeout": timeout, "metadata": self._metadata + headers}
        yield {"timeout": timeout and timeout - (time.monotonic() - started), "metadata": self._metadata + headers}


def run_request(
    model: str,
    feeds: Feeds,
    fetch: Fetch,
    version: str | int | None,
    convert: bool,
    layouts: Mapping[str, str] | None,
    request_id: str = "",
) -> bytes:
    if not isinstance(feeds, Mapping):
        raise InvalidArgumentError(f"feeds must map input names to arrays, got {type(feeds).__name__}")
    if layouts and (unknown_names := sorted(layouts.keys() - feeds.keys())):
        raise InvalidArgumentError(f"layouts has the keys {unknown_names}, which are not in feeds")
    fetch_names = [fetch] if isinstance(fetch, str) else fetch
    header = pb.RunRequest(
        model=model, version=format_version(version), id=request_id, fetch=fetch_names, convert=convert
    )
    return codec.encode(header, feeds, layouts)


def decode_run_response(message: bytes) -> Outputs:
    response, payloads = wire.split(pb.RunResponse, message, codec.DATA_FIELD)
    if response.HasField("error"):
        raise make_error(response.error.code, response.error.message)
    outputs = Outputs(codec.decode(response.outputs, payloads, writable=True)[0])
    outputs.version = response.version
    return outputs


def encode_predict_request(pipeline: str, image: bytes, version: str | int | None, request_id: str) -> bytes:
    if not isinstance(image, bytes | bytearray | memoryview):
        raise InvalidArgumentError(f"image must be the bytes of a file, got {type(image).__name__}")
    request = pb.PredictRequest(pipeline=pipeline, version=format_version(version), id=request_id, image=bytes(image))
    return request.SerializeToString()


def decode_predict_response(response: pb.PredictResponse) -> Prediction:
    result = Prediction(json.loads(response.json))
    result.version = response.version
    return result


class StreamCodec:
    """Encodes the items of one stream, and pairs each with its result."""

    def __init__(
        self, model: str, fetch: Fetch, version: str | int | None, convert: bool, layouts: Mapping[str, str] | None
    ) -> None:
        self._model, self._options = model, (fetch, version, convert, layouts)
        self._encoding_errors: deque[OarlockError | None] = deque()
        self._iterator_error: Exception | None = None

    def encode_item(self, feeds: Feeds) -> bytes:
        """An item that cannot be encoded is sent as an empty request, so that the results stay in order."""
        try:
            message, error = run_request(self._model, feeds, *self._options), None
        except OarlockError as encoding_error:
            message, error = b"", encoding_error
        self._encoding_errors.append(error)
        return message

    def decode_result(self, message: bytes) -> Outputs | OarlockError:
        try:
            return self._encoding_errors.popleft() or decode_run_response(message)
        except OarlockError as error:
            return error

    @contextmanager
    def capture_iterator_error(self) -> Iterator[None]:
        """Save an exception from the caller's iterator. gRPC would only log it, and drop the pending responses."""
        try:
            yield
        except Exception as error:
            self._iterator_error = error

    def raise_iterator_error(self) -> None:
        if self._iterator_error:
            raise self._iterator_error


def format_version(version: str | int | None) -> str:
    return "" if version is None else str(version)


def convert_rpc_error(error: grpc.RpcError) -> OarlockError:
    details = error.details() or ""
    if "larger than max" in details:
        details += "; the limit is max_message_bytes, which is set separately on the server and the client"
    return make_error(error.code().name, details)


def model_hint(model: str, request: bytes) -> Metadata:
    """A header with the model name, which lets an overloaded server reject a large request without reading it."""
    return (
        ((MODEL_HEADER, model.encode()),) if len(request) > _MODEL_HEADER_THRESHOLD_BYTES and len(model) < 256 else ()
    )
