"""Batches, empty results and LoD."""

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from oarlock_client import InvalidArgumentError, LoDTensor
from tests.support import tiny_models
from tests.support.triton import ENCODINGS, run_over

BOXES = np.array([[0, 1, 2, 3], [10, 11, 12, 13], [20, 21, 22, 23]], "float32")
SCORES = {0: [0, 0, 0], 2: [0.75, 0, 0.875], 3: [0.875, 0.75, 0.625]}  # by the number of boxes above the threshold


def make_images(*counts):
    scores = np.array([[SCORES[count]] for count in counts], "float32")
    return {"boxes": np.stack([BOXES] * len(counts)), "scores": scores}


@pytest.mark.parametrize("api", ["native", *ENCODINGS])
def test_boxes_are_row_major_and_no_boxes_is_empty_result(serve, api):
    server = serve(m=tiny_models.detector())
    two_boxes, no_boxes = (run_over(api, server, "m", make_images(count), ["found", "counts"]) for count in (2, 0))
    assert sorted(two_boxes["found"].tolist()) == [[0, 0.75, 0, 1, 2, 3], [0, 0.875, 20, 21, 22, 23]]
    assert (no_boxes["found"].shape, no_boxes["counts"].tolist()) == ((0, 6), [0])


def test_image_without_boxes_does_not_affect_later_images(serve):
    client = serve(m=tiny_models.detector()).client
    batched = client.run("m", make_images(2, 0, 3))
    assert batched["counts"].tolist() == [2, 0, 3]
    unbatched = [client.run("m", make_images(count))["found"] for count in (2, 0, 3)]
    np.testing.assert_array_equal(batched["found"], np.concatenate(unbatched))


def test_model_whose_output_rows_are_not_batch_rows_is_not_batched(serve):
    row_counts, futures = serve(m=tiny_models.detector()).run_together("m", [make_images(2), make_images(0)])
    assert row_counts == [1, 1]  # batched, these would give two rows, which by accident is one for each
    assert [len(future.result()["found"]) for future in futures] == [2, 0]


def test_partial_batch_runs_and_fixed_batch_size_disables_batching(serve):
    fixed = ("float32", [8, 4])
    relu = tiny_models.build({"x": fixed}, [("relu", {"X": "x"}, {"Out": "y"}, {})], {"y": fixed})
    server = serve("max_batch_size: 8", m=tiny_models.affine(), fixed=relu)
    assert server.run_together("m", [{"x": np.ones((1, 4), "float32")}] * 2)[0] == [2]
    assert [server.client.describe(name).batching for name in ("m", "fixed")] == [True, False]


def test_invalid_request_in_batch_fails_alone(serve):
    row_counts, futures = serve(m=tiny_models.lookup()).run_together(
        "m", [{"ids": np.array([row_id])} for row_id in (1, 2, 100, 3)]
    )
    assert row_counts[0] == 4
    with pytest.raises(InvalidArgumentError, match="100"):
        futures.pop(2).result()
    assert [future.result()["rows"].tolist() for future in futures] == [[[2, 2]], [[3, 3]], [[4, 4]]]


@pytest.mark.parametrize("offsets", [None, [0, 3, 2, 5], [0, 2, 9]])
def test_missing_or_invalid_lod_is_rejected_and_next_request_succeeds(serve, offsets):
    server, x = serve(m=tiny_models.sequence_sum()), np.ones((5, 2), "float32")
    with pytest.raises(InvalidArgumentError, match=r"'x'.*LoD"):
        server.client.run("m", {"x": LoDTensor.unchecked(x, [offsets]) if offsets else x})
    for api in ENCODINGS:
        with pytest.raises(InferenceServerException, match=r"'x'.*LoD"):
            run_over(api, server, "m", {"x": x} | ({"x.lod": np.array(offsets)} if offsets else {}), ["y"])
    assert np.asarray(server.client.run("m", {"x": LoDTensor(x, [[0, 2, 5]])})["y"]).tolist() == [[2, 2], [3, 3]]
