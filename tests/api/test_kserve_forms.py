"""Forms of a KServe request that tritonclient does not send: typed contents, and hand-written JSON."""

import gzip
import json

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.support import tiny_models
from tests.support.gated import gated_server


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def make_typed_request(model, datatype, **contents):
    tensor = {"name": "x", "datatype": datatype, "shape": [1, 2], "contents": contents}
    return service_pb2.ModelInferRequest(model_name=model, inputs=[tensor])


def make_document(data, datatype="FP32", shape=(2, 2)):
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": shape, "data": data}]}


def test_typed_contents_get_raw_response(stub):
    response = stub.ModelInfer(make_typed_request("echo_int64", "INT64", int64_contents=[2**62, -1]))
    assert np.frombuffer(response.raw_output_contents[0], "int64").tolist() == [2**62, -1]


@pytest.mark.parametrize(
    ("infer_request", "message"),
    [
        (make_typed_request("echo", "FP32", fp64_contents=[1, 2]), "fp32_contents"),
        (make_typed_request("echo", "FP32", fp32_contents=[1]), "needs 2 values, but 1"),
        (make_typed_request("echo_uint8", "UINT8", uint_contents=[1, 256]), "range of uint8"),
        (make_typed_request("echo_float16", "FP16"), "raw_input_contents"),
        (make_typed_request("echo", "BYTES", bytes_contents=[b"a", b"b"]), "'BYTES'"),
    ],
)
def test_invalid_typed_contents_are_rejected(stub, infer_request, message):
    with pytest.raises(grpc.RpcError, match=message) as raised:
        stub.ModelInfer(infer_request)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_load_accepts_name_in_repository_name(stub):
    stub.RepositoryModelLoad(service_pb2.RepositoryModelLoadRequest(repository_name="echo"))
    assert stub.ModelReady(service_pb2.ModelReadyRequest(name="echo")).ready


@pytest.mark.parametrize("data", [[1, 2.5, 3, 4], [[1, 2.5], [3, 4]]])
@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf\r\n"])
def test_json_may_be_flat_or_nested(server, data, prefix):
    response = server.http.post(
        "/v2/models/echo/versions/1/infer", content=prefix + json.dumps(make_document(data)).encode()
    )
    assert response.json()["outputs"] == [{"name": "y", "datatype": "FP32", "shape": [2, 2], "data": [1, 2.5, 3, 4]}]


def test_infinity_and_nan_round_trip_in_json(server):
    sent = [float("inf"), float("-inf"), float("nan"), 0.0]
    response = server.http.post("/v2/models/echo/infer", content=json.dumps(make_document(sent)))
    np.testing.assert_array_equal(response.json()["outputs"][0]["data"], sent)


@pytest.mark.parametrize(
    ("model", "document", "message"),
    [
        ("echo", make_document([[1, 2, 3], [4]]), "nested"),
        ("echo", make_document([[1, 2, 3, 4]]), "nested"),
        ("echo", make_document([1, 2, 3, "4"]), "str"),
        ("echo", make_document([1, 2, 3, None]), "NoneType"),
        ("echo", make_document([1, 2, 3, 1e300]), "range"),
        ("echo", make_document([1, 2, 3, 10**400]), "range"),
        ("echo", make_document([1, 2, 3]), "needs 4 values, but 3"),
        ("echo", make_document([], shape=[-1, 2]), "shape"),
        ("echo_int64", make_document([1, 2, 3, 4.5], "INT64"), "float"),
        ("echo_int64", make_document([1, 2, 3, 2**63], "INT64"), "range"),
        ("echo_uint8", make_document([1, 2, 3, -1], "UINT8"), "range"),
        ("echo", {"instances": [[1, 2]]}, "inputs"),
        ("echo", [], "object"),
    ],
)
def test_json_values_are_never_coerced(server, model, document, message):
    response = server.http.post(f"/v2/models/{model}/infer", json=document)
    assert response.status_code == 400
    assert message in response.json()["error"]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v2/models/nope", 404),
        ("GET", "/v2/models/affine/versions/9/ready", 404),
        ("GET", "/v2/models/truncated", 409),
        ("GET", "/v2/models/affine/infer", 405),
        ("POST", "/v2/repository/models/..%2Faffine/load", 404),
        ("GET", "/v3", 404),
    ],
)
def test_every_error_is_json(server, method, path, status):
    response = server.http.request(method, path)
    assert response.status_code == status
    assert response.json()["error"]


def test_request_id_is_echoed_only_if_header_safe(server):
    assert server.http.post("/v2/models/nope/infer", headers={"x-request-id": "r7"}).headers["x-request-id"] == "r7"
    response = server.http.post("/v2/models/echo/infer", json=make_document([1, 2, 3, 4]) | {"id": "a\r\nb: c"})
    assert response.json()["id"] == "a\r\nb: c"
    assert "x-request-id" not in response.headers


def test_h2c_upgrade_header_is_ignored(server):
    upgrade_headers = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": ""}
    response = server.http.post("/v2/models/echo/infer", json=make_document([1, 2, 3, 4]), headers=upgrade_headers)
    assert response.json()["outputs"][0]["data"] == [1, 2, 3, 4]


def test_header_size_limit_is_per_request(server):
    for _ in range(3):
        assert server.http.get("/v2", headers={"cookie": "x" * 60_000}).status_code == 200
    assert "headers are over" in server.http.get("/v2", headers={"cookie": "x" * 66_000}).text


def test_body_over_limit_is_rejected_in_every_encoding(tmp_path):
    large_body = b" " * 20_000
    with gated_server(tiny_models.save(tiny_models.echo(), tmp_path / "echo"), max_message_bytes=10_000) as server:
        for options in (
            {"content": large_body},
            {"content": iter([large_body[:9000], large_body[9000:]])},
            {"content": gzip.compress(large_body), "headers": {"content-encoding": "gzip"}},
            {"content": large_body[:3000]},
        ):
            response = server.http.post("/v2/models/echo/infer", **options)
            assert response.status_code == 413
            assert "max_message_bytes" in response.json()["error"]
        assert server.http.post("/v2/models/echo/infer", json=make_document([1, 2, 3, 4])).status_code == 200
