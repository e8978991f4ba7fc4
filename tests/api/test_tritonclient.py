"""The KServe protocol through unmodified tritonclient, over gRPC and HTTP."""

import queue

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support.tiny_models import ECHOED_DTYPES
from tests.support.triton import ENCODINGS, TritonClient

ROW = np.ones((1, 4), "float32")


@pytest.fixture(params=ENCODINGS)
def triton(server, request):
    triton = TritonClient(server, request.param)
    yield triton
    triton.client.close()


def test_health_and_metadata(triton):
    client = triton.client
    assert client.is_server_live()
    assert client.is_server_ready()
    assert [client.is_model_ready(name) for name in ("affine", "truncated", "nope")] == [True, False, False]
    assert [client.is_model_ready("affine", version) for version in "12"] == [True, False]
    assert {"statistics", "model_repository"} <= set(triton.query_json("get_server_metadata")["extensions"])
    inputs = triton.query_json("get_model_metadata", "ragged")["inputs"]
    assert [(item["name"], item["datatype"]) for item in inputs] == [
        (name, "INT64") for name in ("x", "x.lod", "x.lod.1")
    ]


@pytest.mark.parametrize(("model", "max_batch_size", "dims"), [("affine", 32, [4]), ("pool", 0, [-1, 2])])
def test_config_omits_first_dimension_only_if_it_is_a_batch(triton, model, max_batch_size, dims):
    config = triton.query_json("get_model_config", model)
    config = config.get("config", config)
    assert config.get("max_batch_size", 0) == max_batch_size
    assert (config["input"][0]["data_type"], list(map(int, config["input"][0]["dims"]))) == ("TYPE_FP32", dims)


@pytest.mark.parametrize("dtype", ECHOED_DTYPES)
@pytest.mark.parametrize("shape", [(2, 3), (0, 6)])
def test_every_dtype_round_trips(triton, dtype, shape):
    sent = np.random.default_rng(0).integers(0, 2, shape).astype(dtype)
    np.testing.assert_array_equal(triton.infer(f"echo_{dtype}", {"x": sent}, ["y"]).as_numpy("y"), sent, strict=True)


def test_large_tensor_with_model_name_that_needs_quoting(triton):
    sent = np.random.default_rng(0).integers(0, 100, (20_000, 4)).astype("float32")
    np.testing.assert_array_equal(triton.infer("模型 v2", {"x": sent}).as_numpy("y"), 3 * sent + 3)


def test_id_is_echoed_and_only_requested_outputs_are_returned(triton):
    result = triton.infer("pair", {"a": 3 * ROW, "b": ROW}, ["difference"], request_id="r1", priority=2, timeout=10**8)
    response = result.get_response(as_json=True) if triton.is_grpc else result.get_response()
    assert (response["id"], response["model_name"], response["model_version"]) == ("r1", "pair", "1")
    assert [output["name"] for output in response["outputs"]] == ["difference"]
    assert result.as_numpy("difference")[0, 0] == 2


@pytest.mark.parametrize("fetch", [[], ["y"], ["y.lod.1", "y", "y.lod"]])
def test_lod_round_trips_as_tensors(triton, fetch):
    data = np.arange(10).reshape(5, 2) + 2**60
    feeds = {"x.lod.1": np.array([0, 2, 2, 5], "int32"), "x": data, "x.lod": np.array([0, 1, 3])}
    result = triton.infer("ragged", feeds, fetch)
    for name, sent in feeds.items():
        assert result.as_numpy(name.replace("x", "y")).tolist() == sent.tolist()


@pytest.mark.parametrize(
    ("model", "feeds", "fetch", "message"),
    [
        ("affine", {"x": ROW.astype("int32")}, [], "float32.*int32"),
        ("affine", {"x": ROW}, ["y.lod"], "no output 'y.lod'"),
        ("affine", {"x": ROW, "z.lod": np.array([0, 1])}, [], "'z'"),
        ("pool", {"x": ROW[:, :2], "x.lod": np.array([0.0, 1.0])}, [], "INT32 or INT64"),
        ("ragged", {"x": np.array([[1]]), "x.lod.1": np.array([0, 1])}, [], "level above"),
        ("nope", {"x": ROW}, [], "'affine'"),
    ],
)
def test_errors_name_their_cause(triton, model, feeds, fetch, message):
    with pytest.raises(InferenceServerException, match=message):
        triton.infer(model, feeds, fetch)


def test_classification_is_rejected(triton):
    with pytest.raises(InferenceServerException, match="classification"):
        requested_outputs = [triton.api.InferRequestedOutput("y", class_count=2)]
        triton.client.infer("affine", triton.make_inputs({"x": ROW}), outputs=requested_outputs)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_requests(triton, algorithm):
    option = "compression_algorithm" if triton.is_grpc else "request_compression_algorithm"
    assert triton.infer("affine", {"x": ROW}, **{option: algorithm}).as_numpy("y")[0, 0] == 4


def test_statistics_count_requests_and_rows(triton):
    def get_counts():
        (stats,) = triton.query_json("get_inference_statistics", "affine")["model_stats"]
        outcomes = [stats["inference_stats"][outcome].get("count", 0) for outcome in ("success", "fail")]
        return np.array([stats.get("inference_count", 0), stats.get("execution_count", 0), *outcomes], int)

    before = get_counts()
    triton.infer("affine", {"x": np.ones((3, 4), "float32")})
    with pytest.raises(InferenceServerException):
        triton.infer("affine", {"x": ROW[0]})
    assert (get_counts() - before).tolist() == [3, 1, 1, 1]
    assert len(triton.query_json("get_inference_statistics")["model_stats"]) > 5


def test_unload_and_load(triton):
    def get_state():
        index = triton.query_json("get_model_repository_index")
        (entry,) = [item for item in (index["models"] if triton.is_grpc else index) if item["name"] == "echo"]
        return entry["state"], entry.get("reason", "")

    triton.client.unload_model("echo", unload_dependents=True)
    assert get_state() == ("UNAVAILABLE", "unloaded")
    with pytest.raises(InferenceServerException, match="unloaded"):
        triton.infer("echo", {"x": ROW})
    triton.client.load_model("echo")
    assert get_state() == ("READY", "")
    with pytest.raises(InferenceServerException, match="config"):
        triton.client.load_model("echo", config="{}")
    with pytest.raises(InferenceServerException, match=r"model\.pdiparams"):
        triton.client.load_model("truncated")


def test_stream_continues_after_error(server):
    triton, responses = TritonClient(server, "grpc"), queue.Queue()
    triton.client.start_stream(lambda result, error: responses.put(error or result.as_numpy("y")[0, 0]))
    for value in (ROW, ROW[0], 2 * ROW):
        triton.client.async_stream_infer("affine", triton.make_inputs({"x": value}))
    first, second, third = (responses.get(timeout=60) for _ in range(3))
    triton.client.close()
    assert (first, third) == (4, 6)
    assert "'x'" in str(second)
