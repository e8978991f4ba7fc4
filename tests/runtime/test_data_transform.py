"""Layout and dtype transforms of feeds and scope values."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock
from oarlock.runtime.data_transform import DataTransform
from oarlock_client.errors import InvalidArgumentError
from tests.runtime.programs import FAST_OPTIONS, X, make_chain_program, make_scope
from tests.support.answers import assert_same_answer, assert_same_answers
from tests.support.models import noise
from tests.support.tiny_models import build, echo

FLOAT32 = np.dtype("float32")
DTYPES = ["bool", "uint8", "int8", "int32", "int64", "uint64", "float16", "float32", "float64"]
EDGE_VALUES = [
    0,
    1,
    -1,
    2,
    127,
    200,
    2049,
    2**24 + 1,
    2**31,
    -(2**31),
    2**53 + 1,
    2**63,
    0.5,
    0.1,
    1e300,
    np.inf,
    np.nan,
]


def make_model(program):
    return oarlock.Model(program, **FAST_OPTIONS, warm_up=False)


def make_conv_program(ops, shape, **attrs):
    conv = ("conv2d", {"Input": "t" if ops else "x", "Filter": "w"}, {"Output": "y"}, attrs)
    return build({"x": ("float32", shape)}, [*ops, conv], {"y": ("float32", None)}, {"w": noise((2, 3, 1, 1))})


def test_layout_then_dtype_are_transformed_only_if_needed():
    transform, transform_kinds = DataTransform(FLOAT32, "NCHW"), []
    image = noise((1, 4, 5, 3)).astype("float64")
    result = transform(image, "NHWC", count_transform=transform_kinds.append)
    assert_array_equal(result, image.transpose(0, 3, 1, 2).astype("float32"), strict=True)
    assert transform(result, "NCHW", count_transform=transform_kinds.append) is result
    assert transform_kinds == ["layout", "dtype"]


@pytest.mark.parametrize(
    ("source_layout", "target_layout", "order"),
    [("NDHWC", "NCDHW", (0, 4, 1, 2, 3)), ("ncdhw", "NDHWC", (0, 2, 3, 4, 1))],
)
def test_layout_transform_of_5d_tensors(source_layout, target_layout, order):
    volume = noise((1, 2, 3, 4, 5))
    assert_array_equal(DataTransform(FLOAT32, target_layout)(volume, source_layout), volume.transpose(order))


def test_transform_preserves_lod_rows_and_height():
    data, transform = noise((3, 4, 5, 2)).astype("float64"), DataTransform(FLOAT32, "NCHW")
    sequences = transform(oarlock.LoDTensor(data, [[0, 1, 3]]), "NHWC")
    table = transform(oarlock.SelectedRows(np.array([7, 0, 2]), 10, data), "NHWC")
    assert (sequences.lod, table.rows.tolist(), table.height) == ([[0, 1, 3]], [7, 0, 2], 10)
    for result in (sequences, table):
        assert_array_equal(result.data, data.transpose(0, 3, 1, 2).astype("float32"), strict=True)


@pytest.mark.parametrize(
    ("program", "model_layout"),
    [
        (make_conv_program([], [-1, 3, 3, 3]), "NCHW"),
        (make_conv_program([("relu", {"X": "x"}, {"Out": "t"}, {})], [-1, 3, 3, 3], data_format="NHWC"), "NHWC"),
        (make_conv_program([("transpose2", {"X": "x"}, {"Out": "t"}, {"axis": [0, 3, 1, 2]})], [-1, 3, 3, 3]), "NHWC"),
    ],
)
def test_feed_is_transposed_to_model_layout(program, model_layout):
    model, nchw_image = make_model(program), noise((2, 3, 3, 3))
    images = {"NCHW": nchw_image, "NHWC": nchw_image.transpose(0, 2, 3, 1)}
    expected = model.run({"x": images[model_layout]})
    for layout, image in images.items():
        assert_same_answers(model.run({"x": image}, layouts={"x": layout}), expected)
    assert model.stats.snapshot().transforms == {"layout": 1, "dtype": 0, "device": 0}


@pytest.mark.parametrize(
    ("layouts", "message"),
    [({"x": "NDHWC"}, "rank 4"), ({"x": "HWC"}, "'HWC'"), ({"z": "NHWC"}, "'z', which is not fed")],
)
def test_error_names_invalid_layout(layouts, message):
    with pytest.raises(InvalidArgumentError, match=message):
        make_model(echo(rank=4)).run({"x": noise((1, 2, 3, 4))}, layouts=layouts)


def test_onednn_outputs_are_row_major():
    x, w = noise((1, 32, 5, 6)), noise((48, 32, 1, 1), 1)
    ops = [("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "y"}, {})]
    program = build({"x": ("float32", x.shape)}, ops, {"y": ("float32", None)}, {"w": w})
    result = oarlock.Model(program, engine="onednn", threads=1).run({"x": x})["y"]
    assert result.flags.c_contiguous
    assert_same_answer(result, np.einsum("nchw,oc->nohw", x, w[:, :, 0, 0]))


@pytest.mark.parametrize("feed", [X.astype("float64"), X.astype(">f4"), X.tolist()])
def test_float64_and_byte_order_are_converted_implicitly(feed):
    model = make_model(echo())
    assert_array_equal(model.run({"x": feed})["y"], X, strict=True)
    assert model.stats.snapshot().transforms["dtype"] == 1


def test_other_dtypes_require_convert():
    model, integers = make_model(echo()), X.astype("int32")
    for method in (model.run, model.validate_feeds):
        with pytest.raises(InvalidArgumentError, match=r"must be float32\[-1, -1\], but is int32\[2, 4\]"):
            method({"x": integers})
        assert_array_equal(*method({"x": integers}, convert=True).values(), X, strict=True)


@pytest.mark.parametrize("target_dtype", [dtype for dtype in DTYPES if dtype != "uint64"])
def test_conversion_is_allowed_exactly_when_lossless(target_dtype):
    transform = DataTransform(np.dtype(target_dtype))
    for source_dtype, edge_value in itertools.product(DTYPES, EDGE_VALUES):
        with np.errstate(all="ignore"):
            array = np.array([edge_value]).astype(source_dtype)
            original, converted = array.item(), array.astype(target_dtype).item()
        is_lossless = original == converted or (original != original and converted != converted)
        if is_lossless or (source_dtype, target_dtype) == ("float64", "float32"):
            assert transform(array, convert=True).dtype == target_dtype
        else:
            with pytest.raises(InvalidArgumentError, match="would change the value"):
                transform(array, convert=True)


@pytest.mark.parametrize("feed", [np.array([["1"]]), np.array([[None]]), np.array([[1j]])])
def test_non_real_dtype_is_rejected(feed):
    with pytest.raises(InvalidArgumentError, match=r"feed 'x'.*cannot be converted"):
        make_model(echo()).run({"x": feed}, convert=True)


def test_scope_value_is_transformed_like_feed(executor):
    scope = make_scope(x=X.astype("float64"))
    executor.run_prepared(executor.prepare(make_chain_program(), keep=["y"]), scope, local_scope=False)
    assert_array_equal(scope["y"], 8 * X + 3, strict=True)
