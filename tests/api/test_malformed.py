"""Seeded mutations of valid requests. Each must succeed, or be rejected as a client error with a message."""

import copy
import json
import random
from collections import Counter

import grpc
import numpy as np
import pytest
from google.protobuf.json_format import ParseDict, ParseError
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

from oarlock_client import executor_pb2

REQUEST_COUNT = 2500  # for each API
CLIENT_ERROR_CODES = {"INVALID_ARGUMENT", "NOT_FOUND", "RESOURCE_EXHAUSTED"}
VALID_REQUESTS = [
    ("affine", {"x": np.ones((2, 4), "float32")}, [], "y"),
    ("pair", {"a": np.ones((2, 3), "float32"), "b": np.ones((1, 3), "float32")}, [], "sum"),
    ("lookup", {"ids": np.array([3, 99])}, [], "rows"),
    ("pool", {"x": np.ones((5, 2), "float32")}, [[0, 2, 5]], "y"),
    ("ragged", {"x": np.ones((3, 1), "int64")}, [[0, 2], [0, 1, 3]], "y"),
    ("echo_bool", {"x": np.ones((1, 2), "bool")}, [], "y"),
]
NUMBERS = [0, 1, 2, 3, 6, -1, -2, 100, 2**31, 2**32, 2**62, -(2**63)]
STRINGS = [
    "",
    "x",
    "y",
    "w",
    "x.lod",
    "y.lod",
    "x.lod.9",
    ".lod",
    "FP32",
    "FP16",
    "BF16",
    "INT64",
    "BYTES",
    "BOOL",
    "1",
]
STRINGS += [
    "int64",
    "float64",
    "bfloat16",
    "complex64",
    "object",
    "NHWC",
    "affine",
    "../x",
    "\0",
    "模" * 3000,
    "%s{0}\n",
]
MISTYPED_VALUES = [None, True, 1.5, 1e308, float("nan"), 10**30, [], {}, [[]], [None], {"a": 1}, [1] * 70, "x"]


def mutate_document(rng, document, *, any_type):
    """Change one value in a JSON-like document."""
    locations = []

    def collect_locations(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            locations.append((node, key))
            if isinstance(node[key], dict | list):
                collect_locations(node[key])

    collect_locations(document)
    node, key = rng.choice(locations)
    value, probability = node[key], rng.random()
    if any_type and probability < 0.3:
        node[key] = copy.deepcopy(rng.choice(MISTYPED_VALUES))
    elif isinstance(value, list) and value and probability < 0.8:
        rng.choice([value.reverse, lambda: value.append(copy.deepcopy(rng.choice(value)))])()
    elif type(value) in (int, str) and probability < 0.9:
        node[key] = rng.choice(NUMBERS if type(value) is int else STRINGS)
    else:
        del node[key]


def mutate_bytes(rng, message):
    position = rng.randrange(len(message) + 1)
    return message[:position] + rng.randbytes(rng.randrange(3)) + message[position + rng.choice([0, 1, 1, 10**6]) :]


def make_kserve_tensors(feeds, lod):
    tensors = feeds | {f"x.lod.{level}".removesuffix(".0"): np.array(offsets) for level, offsets in enumerate(lod)}
    specs = [
        {"name": name, "datatype": np_to_triton_dtype(x.dtype), "shape": list(x.shape)} for name, x in tensors.items()
    ]
    return specs, list(tensors.values())


def make_native_request(model, feeds, lod, fetch):
    levels = [{"offsets": list(offsets)} for offsets in lod]
    specs = [
        {"name": name, "dtype": x.dtype.name, "shape": list(x.shape), "lod": levels, "layout": ""}
        for name, x in feeds.items()
    ]
    document = {"model": model, "version": "1", "id": "r", "feeds": specs, "fetch": [fetch]}
    return document, executor_pb2.RunRequest(data=[x.tobytes() for x in feeds.values()], convert=len(feeds) > 1)


def make_kserve_request(model, feeds, lod, fetch):
    inputs, arrays = make_kserve_tensors(feeds, lod)
    document = {"model_name": model, "model_version": "1", "inputs": inputs, "outputs": [{"name": fetch}]}
    return document, service_pb2.ModelInferRequest(raw_input_contents=[array.tobytes() for array in arrays])


def assert_server_healthy(server, outcomes, rejection_status):
    assert outcomes[rejection_status] > REQUEST_COUNT // 2, outcomes
    assert server.client.run("affine", VALID_REQUESTS[0][1])["y"][0, 0] == 4
    assert server.metric("oarlock_requests_in_flight") == server.metric("oarlock_scopes_alive") == 0


@pytest.mark.parametrize(
    ("method", "make_request"),
    [
        ("/oarlock.v1.Executor/Run", make_native_request),
        ("/inference.GRPCInferenceService/ModelInfer", make_kserve_request),
    ],
)
def test_mutated_grpc_requests(server, method, make_request):
    rng, outcomes = random.Random(0), Counter()
    with grpc.insecure_channel(server.grpc_address) as channel:
        call = channel.unary_unary(method)
        while outcomes.total() < REQUEST_COUNT:
            document, request = make_request(*rng.choice(VALID_REQUESTS))
            mutation_count = rng.randrange(3)
            for _ in range(mutation_count):
                mutate_document(rng, document, any_type=False)
            try:
                message = ParseDict(document, request).SerializeToString()
            except ParseError:
                continue
            try:
                call(message if mutation_count else mutate_bytes(rng, message))
                outcomes["OK"] += 1
            except grpc.RpcError as error:
                outcomes[error.code().name] += 1
                assert error.code().name in CLIENT_ERROR_CODES, (error.details(), document)
                assert error.details()
    assert_server_healthy(server, outcomes, "INVALID_ARGUMENT")


def test_mutated_http_requests(server):
    rng, outcomes = random.Random(0), Counter()
    for _ in range(REQUEST_COUNT):
        model, feeds, lod, fetch = rng.choice(VALID_REQUESTS)
        inputs, arrays = make_kserve_tensors(feeds, lod)
        is_binary = rng.random() < 0.5
        for tensor, array in zip(inputs, arrays, strict=True):
            tensor |= {"parameters": {"binary_data_size": array.nbytes}} if is_binary else {"data": array.tolist()}
        outputs = [{"name": fetch, "parameters": {"binary_data": is_binary}}]
        document = {"id": "r", "inputs": inputs, "outputs": outputs, "parameters": {"priority": 0}}
        mutation_count = rng.randrange(3)
        for _ in range(mutation_count):
            mutate_document(rng, document, any_type=True)
        text = json.dumps(document).encode()
        headers = {"inference-header-content-length": str(len(text))} if is_binary else {}
        if rng.random() < 0.05:
            headers[rng.choice(["inference-header-content-length", "content-encoding"])] = rng.choice(
                ["-1", "0", "9" * 5000, "x", "gzip", "deflate", "br"]
            )
        content = text + b"".join(array.tobytes() for array in arrays if is_binary)
        content = content if mutation_count else mutate_bytes(rng, content)
        response = server.http.post(f"/v2/models/{model}/infer", content=content, headers=headers)
        outcomes[response.status_code] += 1
        assert response.status_code == 200 or (response.status_code in (400, 413) and response.json()["error"]), (
            response.text,
            content,
        )
    assert_server_healthy(server, outcomes, 400)


@pytest.mark.parametrize(
    "content", [b"[" * 200_000, b'{"inputs": [' + b"0," * 200_000 + b"0]}", b"\xff\xfe{\0}\0"], ids=len
)
@pytest.mark.parametrize("path", ["/v2/models/affine/infer", "/v2/repository/models/nope/load"])
def test_oversized_json_is_client_error(server, path, content):
    assert server.http.post(path, content=content).is_client_error


def test_mutated_queries_are_client_errors(server):
    rng = random.Random(0)
    methods = [f"/oarlock.v1.Executor/{name}" for name in ("ListModels", "DescribeModel")]
    names = ("ModelReady", "ModelMetadata", "ModelConfig", "ModelStatistics", "RepositoryIndex", "RepositoryModelLoad")
    methods += [f"/inference.GRPCInferenceService/{name}" for name in names]
    with grpc.insecure_channel(server.grpc_address) as channel:
        for method in methods * 40:
            try:
                channel.unary_unary(method)(mutate_bytes(rng, b"\x0a\x04nope\x12\x011"))
            except grpc.RpcError as error:
                assert error.code().name in CLIENT_ERROR_CODES, error.details()
