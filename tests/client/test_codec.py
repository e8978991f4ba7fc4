"""Compares the codec with protobuf's own serialiser and parser."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from oarlock_client import InvalidArgumentError, LoDTensor, ResourceExhaustedError, codec, wire
from oarlock_client import executor_pb2 as pb


def decode_request(message, **options):
    request, payloads = wire.split(pb.RunRequest, message, codec.DATA_FIELD)
    return codec.decode(request.feeds, payloads, **options)[0]


def make_random_tensors(rng):
    tensors = {}
    for index in range(rng.integers(0, 5)):
        dtype = rng.choice(list(codec.DTYPES))
        shape = [(), (0, 6), (3,), (5, 7), (301, 211)][rng.integers(5)]
        array = np.asarray(rng.integers(0, 2 if dtype == "bool" else 100, shape)).astype(dtype)
        has_lod = shape and rng.random() < 0.3
        tensors["x" * rng.integers(1, 200) + str(index)] = (
            LoDTensor(array, [[0, 1, 2], [0, shape[0] // 2, shape[0]]]) if has_lod else array
        )
    return tensors


def assert_tensors_equal(actual, expected):
    assert list(actual) == list(expected)
    for name, value in expected.items():
        np.testing.assert_array_equal(np.asarray(actual[name]), np.asarray(value), strict=True)
        assert getattr(actual[name], "lod", None) == getattr(value, "lod", None)
        assert np.asarray(actual[name]).flags.aligned


@pytest.mark.parametrize("seed", range(40))
def test_messages_are_wire_compatible_with_protobuf(seed):
    tensors = make_random_tensors(np.random.default_rng(seed))
    message = codec.encode(pb.RunRequest(model="m"), tensors)
    parsed = pb.RunRequest.FromString(message)
    assert list(parsed.data) == [np.asarray(value).tobytes() for value in tensors.values()]
    assert_tensors_equal(decode_request(message), tensors)
    assert_tensors_equal(decode_request(message, writable=True), tensors)
    parsed.ClearField("padding")
    assert_tensors_equal(decode_request(parsed.SerializeToString()), tensors)


@pytest.mark.parametrize("name", ["x" * length for length in range(1, 17)])
def test_large_tensor_is_decoded_without_copy(name):
    message = codec.encode(pb.RunRequest(), {"odd": np.ones(3, "uint8"), name: np.ones(50_000)})
    assert np.shares_memory(decode_request(message)[name], np.frombuffer(message, "uint8"))


@pytest.mark.parametrize("size", [4, 400_000])
def test_writable_arrays_outlive_their_message(size):
    array = decode_request(codec.encode(pb.RunRequest(), {"x": np.ones(size, "float32")}), writable=True)["x"]
    reallocations = [bytes([index]) * array.nbytes for index in range(4)]
    array += 1
    assert type(array) is np.ndarray
    assert (array == 2).all(), len(reallocations)


def test_any_memory_layout_is_encoded_row_major_and_little_endian():
    array = np.arange(12, dtype="float32").reshape(3, 4)
    for variant in (np.asfortranarray(array), array.astype(">f4"), np.repeat(array, 2, axis=1)[:, ::2]):
        assert pb.RunRequest.FromString(codec.encode(pb.RunRequest(), {"x": variant})).data == [array.tobytes()]


def test_nonzero_bool_byte_is_normalised_to_one():
    assert codec.from_raw("x", np.dtype(bool), [3], b"\x00\x01\x07").view("uint8").tolist() == [0, 1, 1]


@pytest.mark.parametrize("shape", [[-1], [-1, -1], [0, -1], [0, 2**62, 2**62], [1] * 33, [2**32, 2**32], [2]])
@pytest.mark.parametrize("payload", [b"", b"abcd"])
def test_shape_inconsistent_with_payload_is_rejected(shape, payload):
    with pytest.raises(InvalidArgumentError, match="tensor 'x'"):
        codec.from_raw("x", np.dtype("float32"), shape, payload)


def test_corrupt_large_message_is_parsed_or_rejected_like_protobuf():
    rng = np.random.default_rng(0)
    intact = codec.encode(pb.RunRequest(model="m", convert=True), {"a": np.zeros(20_000), "b": np.zeros(2)})
    for _ in range(1500):
        corrupt = bytearray(intact[: len(intact) - rng.integers(0, 3)])
        corrupt[rng.integers(-24, 80)] = rng.integers(256)
        try:
            expected = pb.RunRequest.FromString(bytes(corrupt))
        except DecodeError:
            with pytest.raises((InvalidArgumentError, ResourceExhaustedError)):
                wire.split(pb.RunRequest, bytes(corrupt), codec.DATA_FIELD)
        else:
            header, payloads = wire.split(pb.RunRequest, bytes(corrupt), codec.DATA_FIELD)
            header.data.extend(map(bytes, payloads))
            assert header == expected


def test_message_over_max_fields_is_rejected():
    with pytest.raises(ResourceExhaustedError, match="fields"):
        wire.split(pb.RunRequest, wire.prefix(4, 0) * 1_000_000, codec.DATA_FIELD)
