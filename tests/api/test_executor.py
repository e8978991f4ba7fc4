"""The native service, through both clients."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from oarlock.program import SelectedRows, VarKind
from oarlock_client import AsyncClient, InvalidArgumentError, LoDTensor, ModelLoadError, NotFoundError
from oarlock_client import executor_pb2 as pb
from tests.support import tiny_models
from tests.support.gated import gated_server
from tests.support.server import running_server

ROW = np.ones((1, 4), "float32")


def test_outputs_are_in_column_order_or_fetch_order(server):
    feeds = {"b": ROW, "a": 3 * ROW}
    outputs = server.client.run("pair", feeds)
    assert [(name, value[0, 0]) for name, value in outputs.items()] == [("sum", 4), ("difference", 2)]
    assert outputs.version == "1"
    assert list(server.client.run("pair", feeds, ["difference", "sum"])) == ["difference", "sum"]
    assert list(server.client.run("pair", feeds, "difference")) == ["difference"]


@pytest.mark.parametrize("dtype", tiny_models.ECHOED_DTYPES)
@pytest.mark.parametrize("shape", [(2, 3), (0, 6), (700, 300)])
def test_every_dtype_and_size_round_trips_as_writable_array(server, dtype, shape):
    sent = np.random.default_rng(0).integers(0, 2, shape).astype(dtype)
    received = server.client.run(f"echo_{dtype}", {"x": sent})["y"]
    np.testing.assert_array_equal(received, sent, strict=True)
    assert received.flags.writeable


def test_scalar_keeps_its_rank(server):
    assert server.client.run("scalar", {"x": np.float32(7)})["y"].shape == ()


def test_lod_round_trips(server):
    sent = LoDTensor(np.arange(10).reshape(5, 2) + 2**40, [[0, 1, 3], [0, 2, 2, 5]])
    received = server.client.run("ragged", {"x": sent})["y"]
    assert (received.data.tolist(), received.lod) == (sent.data.tolist(), sent.lod)


@pytest.mark.parametrize(
    ("feeds", "fetch", "fragments"),
    [
        ({}, None, ["missing", "'x'", "float32"]),
        ({"x": ROW, "extra": ROW}, None, ["'extra'", "'x'"]),
        ({"x": ROW.astype("int32")}, None, ["'x'", "float32", "int32"]),
        ({"x": np.ones((1, 5), "float32")}, None, ["'x'", "[-1, 4]", "[1, 5]"]),
        ({"x": ROW[0]}, None, ["'x'", "[-1, 4]", "[4]"]),
        ({"x": [[1], [1, 2]]}, None, ["'x'", "not an array"]),
        ({"x": ROW}, ["z"], ["'z'", "'y'"]),
        ({"x": ROW}, ["product"], ["'product'", "'y'"]),
        ({"x": ROW}, ["w"], ["'w'"]),
        ({"x": ROW, "w": np.eye(4, dtype="float32")}, None, ["'w'"]),
    ],
)
def test_invalid_input_is_named_and_next_request_succeeds(server, feeds, fetch, fragments):
    with pytest.raises(InvalidArgumentError) as raised:
        server.client.run("affine", feeds, fetch)
    assert all(fragment in str(raised.value) for fragment in fragments), raised.value
    assert server.client.run("affine", {"x": ROW})["y"].tolist() == [[4] * 4]


def test_byte_count_that_does_not_match_shape_is_rejected(server):
    request = pb.RunRequest(model="affine", feeds=[{"name": "x", "dtype": "float32", "shape": [1, 4]}], data=[b"123"])
    with grpc.insecure_channel(server.grpc_address) as channel, pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary("/oarlock.v1.Executor/Run")(request.SerializeToString())
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert raised.value.details() == "tensor 'x' of float32 [1, 4] needs 16 bytes, but 3 came"


def test_unknown_model_or_version_error_lists_known_ones(server):
    with pytest.raises(NotFoundError, match=r"'nope'.*'affine'"):
        server.client.run("nope", {})
    with pytest.raises(NotFoundError, match=r"version '7'.*\['1'\]"):
        server.client.run("affine", {"x": ROW}, version=7)
    with pytest.raises(NotFoundError, match="'affine'"):
        server.client.run("模" * 100_000, {})


def test_model_that_failed_to_load_is_listed_with_reason(server):
    statuses = {model.name: model for model in server.client.list_models()}
    assert (statuses["affine"].state, statuses["truncated"].state) == ("READY", "UNAVAILABLE")
    assert "model.pdiparams" in statuses["truncated"].reason
    with pytest.raises(ModelLoadError, match=r"model\.pdiparams"):
        server.client.run("truncated", {"x": ROW})


def test_describe_reports_inputs_and_passes(server):
    model = server.client.describe("affine")
    assert model.inputs == [pb.TensorSpec(name="x", dtype="float32", shape=[-1, 4])]
    assert (model.kind, model.format, model.precision, model.batching) == ("tensors", "pdmodel", "float32", True)
    assert {report.name: report.rewrites for report in model.passes}["fc_fuse_pass"] == 1
    assert server.client.describe("ragged").inputs[0].lod_level == 2


def test_feed_is_converted_or_transposed_only_on_request(tmp_path):
    tiny_models.save(tiny_models.echo(rank=4), tmp_path / "image")
    image = np.arange(24, dtype="float32").reshape(1, 2, 4, 3)
    with gated_server(tmp_path) as server:
        planar = server.client.run("image", {"x": image}, layouts={"x": "NHWC"})["y"]
        np.testing.assert_array_equal(planar, image.transpose(0, 3, 1, 2))
        converted = server.client.run("image", {"x": image.astype("uint8")}, convert=True)["y"]
        np.testing.assert_array_equal(converted, image, strict=True)
        with pytest.raises(InvalidArgumentError, match="uint8"):
            server.client.run("image", {"x": image.astype("uint8")})
        with pytest.raises(InvalidArgumentError, match="HWCN"):
            server.client.run("image", {"x": image}, layouts={"x": "HWCN"})


def test_inner_variables_require_expose_inner_variables(tmp_path):
    tiny_models.save(tiny_models.affine(), tmp_path / "open", "expose_inner_variables: true")
    with gated_server(tmp_path) as server:
        assert server.client.run("open", {"x": ROW}, "product")["product"].tolist() == [[2] * 4]
        assert server.client.run("open", {"product": ROW})["y"].tolist() == [[3] * 4]
        for feeds, fetch in [({"x": ROW}, "w"), ({"x": ROW, "b": ROW[0]}, None), ({"x": ROW}, "nothing")]:
            with pytest.raises(InvalidArgumentError):
                server.client.run("open", feeds, fetch)


ITEMS = [{"x": ROW}, {"x": ROW[0]}, {"x": "text"}, {"x": 2 * ROW}]


def assert_only_invalid_items_failed(results):
    assert [results[0]["y"][0, 0], results[3]["y"][0, 0]] == [4, 6]
    assert [type(result) for result in results[1:3]] == [InvalidArgumentError] * 2
    assert "[4]" in str(results[1])
    assert "dtype" in str(results[2])


@pytest.mark.parametrize("kind", [VarKind.TENSOR_ARRAY, VarKind.SELECTED_ROWS])
def test_non_tensor_output_is_rejected_by_name(tmp_path, kind):
    declared = ("float32", [-1, 4])
    ops = {
        VarKind.TENSOR_ARRAY: ("write_to_array", {"X": "x", "I": "index"}, {"Out": "non_tensor"}, {}),
        VarKind.SELECTED_ROWS: ("scale", {"X": "table"}, {"Out": "non_tensor"}, {}),
    }
    ops = [ops[kind], ("relu", {"X": "x"}, {"Out": "y"}, {})]
    program = tiny_models.build(
        {"x": declared}, ops, {"non_tensor": declared, "y": declared}, {"index": np.zeros(1, "int64")}
    )
    program.blocks[0].add_var("non_tensor", *declared, kind=kind)
    program.blocks[0].add_var("table", "float32", [5, 4], kind=VarKind.SELECTED_ROWS, persistable=True)
    program.weights["table"] = SelectedRows(np.array([3]), 5, ROW)
    with running_server(tiny_models.save(program, tmp_path / "m")) as server:
        for fetch in (None, ["non_tensor"], ["y", "non_tensor"]):
            with pytest.raises(InvalidArgumentError, match=f"'non_tensor' is of the kind {kind.value}"):
                server.client.run("m", {"x": ROW}, fetch)
        assert server.client.run("m", {"x": ROW}, ["y"])["y"].tolist() == ROW.tolist()


def test_invalid_item_does_not_end_stream(server):
    assert_only_invalid_items_failed(list(server.client.run_stream("affine", ITEMS)))


def test_stream_yields_pending_responses_before_raising_iterator_error(server):
    def generate_items():
        yield {"x": ROW}
        raise KeyError("the iterator failed")

    results = server.client.run_stream("affine", generate_items())
    assert next(results)["y"][0, 0] == 4
    with pytest.raises(KeyError, match="the iterator failed"):
        next(results)


def test_asyncio_client(server):
    async def generate_items():
        for item in ITEMS:
            yield item

    async def make_calls():
        async with AsyncClient(server.grpc_address) as client:
            results = await asyncio.gather(*(client.run("affine", {"x": ROW * factor}) for factor in range(20)))
            assert [result["y"][0, 0] for result in results] == [2 * factor + 2 for factor in range(20)]
            for source in (ITEMS, generate_items()):
                assert_only_invalid_items_failed([result async for result in client.run_stream("affine", source)])
            assert (await client.describe("affine")).name in [model.name for model in await client.list_models()]
            with pytest.raises(NotFoundError):
                await client.run("nope", {})

    asyncio.run(make_calls())


def test_concurrent_clients_get_their_own_outputs_and_leave_no_scope(server):
    def send_requests(client_index):
        for step in range(20):
            sent = np.full((1 + step % 3, 4), 100 * client_index + step, "float32")
            np.testing.assert_array_equal(server.client.run("affine", {"x": sent})["y"], 2 * sent + 2)

    with ThreadPoolExecutor(16) as executor:
        list(executor.map(send_requests, range(16)))
    assert server.metric("oarlock_scopes_alive") == 0
    assert server.metric("oarlock_requests_in_flight") == 0


@pytest.mark.parametrize("service", ["", "oarlock.v1.Executor", "inference.GRPCInferenceService"])
def test_standard_health_check_reports_serving(server, service):
    with grpc.insecure_channel(server.grpc_address) as channel:
        response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
    assert response.status == response.SERVING
