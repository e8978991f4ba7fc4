"""The complete public models, against the answers that Paddle recorded and against Paddle at other sizes."""

import pytest

from oarlock_client.errors import ModelLoadError
from tests.models.settings import each_setting, load
from tests.oracle import PADDLE2
from tests.support.answers import assert_same_answers
from tests.support.data import reference, shared
from tests.support.models import COMPLETE, PROGRAM_ONLY, assert_same_result, pictures

OTHER_SIZES = {
    "ocrv4_det": ("text_page.jpg", [(1, 3, 32, 32), (2, 3, 96, 160), (1, 3, 320, 224), (3, 3, 64, 64)]),
    "ocrv4_rec": ("text_line_doc.jpg", [(1, 3, 48, 16), (6, 3, 48, 320), (2, 3, 48, 333), (1, 3, 48, 901)]),
    "ocr_cls": ("text_line_sign.jpg", [(6, 3, 48, 192), (1, 3, 48, 50), (17, 3, 32, 100), (2, 3, 67, 131)]),
}


def test_no_public_model_is_left_out():
    present = {path.name for path in shared("models").iterdir() if path.is_dir()}
    assert present == {*COMPLETE, *PROGRAM_ONLY, "custom_op_gap"}


@each_setting(COMPLETE)
def test_matches_its_reference(name, engine, passes):
    feeds, expected = reference(name)
    actual = load(shared("models", name), engine, passes).run(feeds)
    assert list(actual) == list(expected)
    assert_same_result(name, feeds, actual, expected)


@pytest.mark.parametrize("engine", ["onednn", "onnxruntime"])
@pytest.mark.parametrize("name", OTHER_SIZES)
def test_ocr_models_match_paddle_at_other_sizes(name, engine):
    folder = shared("models", name)
    model = load(folder, engine)
    sample, shapes = OTHER_SIZES[name]
    for shape in shapes:
        feeds = {"x": pictures(sample, shape)}
        assert_same_answers(model.run(feeds), PADDLE2.infer(folder, feeds))


def test_an_unregistered_custom_op_is_refused_by_name():
    with pytest.raises(ModelLoadError, match=r"(?<![\w/])gap\b"):
        load(shared("models", "custom_op_gap"), "auto")
