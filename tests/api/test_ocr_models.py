"""One server returns Paddle's outputs for the three OCR models."""

import pytest

from tests.support.answers import assert_same_answers
from tests.support.data import reference, shared
from tests.support.server import running_server
from tests.support.triton import run_over

MODELS = ["ocrv4_det", "ocrv4_rec", "ocr_cls"]


@pytest.fixture(scope="module")
def ocr_server():
    with running_server(*(shared("models", name) for name in MODELS), "--engine", "onednn") as server:
        yield server


@pytest.mark.parametrize("name", MODELS)
def test_outputs_match_paddle_over_each_api(ocr_server, name):
    feeds, expected = reference(name)
    for api in ("native", "grpc", "http"):
        assert_same_answers(run_over(api, ocr_server, name, feeds, list(expected)), expected)
    assert ocr_server.metric("oarlock_model_info", model=name, engine="onednn", precision="float32") == 1
    assert ocr_server.metric("oarlock_pass_rewrites", model=name) > 0
    assert ocr_server.metric("oarlock_scopes_alive", model=name) == 0
