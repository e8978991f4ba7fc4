"""tritonclient, with one interface for its three encodings."""

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

ENCODINGS = ("grpc", "http", "json")


class TritonClient:
    def __init__(self, server, encoding):
        self.is_grpc = encoding == "grpc"
        self.api = tritonclient.grpc if self.is_grpc else tritonclient.http
        self.client = self.api.InferenceServerClient(server.grpc_address if self.is_grpc else server.http_address)
        self._tensor_options = {"binary_data": False} if encoding == "json" else {}

    def make_inputs(self, feeds):
        tensors = [self.api.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in feeds.items()]
        return [tensor.set_data_from_numpy(feeds[tensor.name()], **self._tensor_options) for tensor in tensors]

    def infer(self, model, feeds, fetch=(), **options):
        outputs = [self.api.InferRequestedOutput(name, **self._tensor_options) for name in fetch]
        return self.client.infer(model, self.make_inputs(feeds), outputs=outputs or None, **options)

    def query_json(self, method, *arguments):
        return getattr(self.client, method)(*arguments, **{"as_json": True} if self.is_grpc else {})


def run_over(api, server, model, feeds, fetch):
    """The fetched outputs, over the "native" API or one of ENCODINGS."""
    if api == "native":
        return server.client.run(model, feeds, fetch)
    triton = TritonClient(server, api)
    with triton.client:
        result = triton.infer(model, feeds, fetch)
    return {name: result.as_numpy(name) for name in fetch}
