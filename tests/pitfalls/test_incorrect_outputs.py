"""Incorrect outputs that would raise no error."""

import numpy as np
import pytest

from oarlock_client import InvalidArgumentError
from tests.formats import samples
from tests.support import tiny_models
from tests.support.answers import assert_same_answer
from tests.support.gated import gated_server


def test_default_precision_is_float32_on_any_cpu(serve):
    program = tiny_models.mlp()
    server, x = serve(m=program), np.random.default_rng(0).standard_normal((64, 256), "float32")
    expected = x.astype("float64")
    for weight in program.weights.values():
        expected = np.maximum(expected @ weight, 0)
    np.testing.assert_allclose(server.client.run("m", {"x": x})["y"], expected, atol=1e-4)  # bfloat16's error is 1e-2
    assert server.metric("oarlock_model_info", engine="onednn", precision="float32") == 1


def test_int64_is_not_computed_in_32_bits(serve):
    declaration = ("int64", [-1])
    ops = [("elementwise_add", {"X": "a", "Y": "b"}, {"Out": "y"}, {})]
    server = serve(
        add=tiny_models.build({"a": declaration, "b": declaration}, ops, {"y": declaration}), table=tiny_models.lookup()
    )
    feeds = {"a": np.array([2**32 + 7, 2**40]), "b": np.array([1, 2**62])}
    assert server.client.run("add", feeds)["y"].tolist() == [2**32 + 8, 2**40 + 2**62]
    with pytest.raises(InvalidArgumentError, match=str(2**40 + 3)):
        server.client.run("table", {"ids": np.array([2**40 + 3])})


@pytest.mark.parametrize("invalid_id", [100, -5])
def test_out_of_range_id_is_rejected_and_padding_id_gives_zeros(serve, invalid_id):
    server = serve(m=tiny_models.lookup(padding_idx=7))
    with pytest.raises(InvalidArgumentError, match=rf"{invalid_id}\b.*\b(99|100)\b"):
        server.client.run("m", {"ids": np.array([3, invalid_id])})
    assert server.client.run("m", {"ids": np.array([3, 7])})["rows"].tolist() == [[4, 4], [0, 0]]


def test_float_attribute_is_read_at_either_width_and_never_defaulted(tmp_path):
    for width in ("f32", "f64", "f80"):
        results = {2: samples.tensor(-1, 2), 3: samples.tensor(-1), 4: samples.tensor(-1)}
        epsilon = {"#": f"0.a_{width}", "D": 3.0}
        norm = samples.op("1.layer_norm", [1, 0, 0], results, epsilon=epsilon, begin_norm_axis=1)
        samples.save_pir(tmp_path / width, samples.document(samples.data(1, "x", -1, 2), norm, samples.fetch(2)))
    with gated_server(tmp_path) as server:
        for width in ("f32", "f64"):
            (y,) = server.client.run(width, {"x": np.array([[-1, 1]], "float32")}).values()
            np.testing.assert_allclose(y, [[-0.5, 0.5]], rtol=1e-6)
        assert "a_f80" in server.client.list_models()[2].reason


@pytest.mark.parametrize(("size", "other_shape"), [(4, (1, 8, 1, 1)), (1, (1, 8, 4, 4))])
@pytest.mark.parametrize("is_constant", [False, True])
def test_fusion_does_not_assume_equal_shapes(tmp_path, size, other_shape, is_constant):
    rng = np.random.default_rng(0)
    x, weight, other = (rng.standard_normal(s, "float32") for s in [(1, 3, size, size), (8, 3, 1, 1), other_shape])
    ops = [
        ("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "map"}, {"paddings": [0, 0], "strides": [1, 1]}),
        ("elementwise_add", {"X": "map", "Y": "other"}, {"Out": "sum"}, {"axis": -1}),
        ("relu", {"X": "sum"}, {"Out": "y"}, {}),
    ]
    feeds, weights = {"x": x}, {"w": weight}
    (weights if is_constant else feeds)["other"] = other
    inputs = {name: ("float32", value.shape) for name, value in feeds.items()}
    program = tiny_models.build(inputs, ops, {"y": ("float32", [1, 8, 4, 4])}, weights)
    for name, passes in [("fused", "true"), ("unfused", "false")]:
        tiny_models.save(program, tmp_path / name, f"passes: {passes}")
    expected = np.maximum(np.einsum("nchw,oc->nohw", x, weight[:, :, 0, 0]) + other, 0)
    with gated_server(tmp_path, engine="onednn") as server:
        for name in ("fused", "unfused"):
            assert_same_answer(server.client.run(name, feeds)["y"], expected)


def test_feed_is_not_reinterpreted_as_same_size_dtype(serve):
    with pytest.raises(InvalidArgumentError, match=r"'x'.*float32.*int32"):
        serve(m=tiny_models.affine()).client.run("m", {"x": np.ones((1, 4), "int32")})
