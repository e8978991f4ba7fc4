"""PP-OCRv4 on whole pages: RapidOCR's results for the samples, and rendered pages with known text."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

import oarlock
from oarlock.pipelines import load_pipeline
from oarlock.pipelines.ocr.reading_order import compute_reading_order
from oarlock.pipelines.ocr.text_recognition import decode_ctc
from oarlock.pipelines.vision.labels import read_dictionary
from oarlock_client.errors import DeadlineExceededError, ModelLoadError
from tests.support.data import shared
from tests.support.models import seeded
from tests.support.pages import agreement, encode_image, get_texts, ocr_settings, random_page, render_page

LINES = ["Harbour ferry timetable", "Departs 09:45", "Total 128.50"]
PAGE = render_page(LINES, (420, 200))


def remove_spaces(lines):
    return [line.replace(" ", "") for line in lines]


def find_text_bounds(page):
    rows, columns = np.nonzero(np.asarray(page.convert("L")) < 128)
    return np.array([[columns.min(), rows.min()], [columns.max(), rows.max()]])


def assert_boxes_match_text_bounds(result, page, tolerance):
    corners = np.concatenate([line["box"] for line in result["lines"]])
    assert np.abs([corners.min(0), corners.max(0)] - find_text_bounds(page)).max() <= tolerance


@pytest.mark.parametrize("name", ["text_page.jpg", "table.jpg"])
def test_result_matches_reference(ocr, name):
    expected = json.loads(shared("references", "ocr_pipeline.json").read_text("utf-8"))[name]
    result = ocr.predict(shared("samples", name))
    assert agreement([get_texts(result)], [[line["text"] for line in expected]]) >= 0.98
    actual_boxes = np.array([line["box"] for line in result["lines"]])
    assert all(np.abs(actual_boxes - line["box"]).max((1, 2)).min() <= 5 for line in expected)


def test_accuracy_on_rendered_pages(ocr):
    files, expected_pages = zip(*map(random_page, range(3)), strict=True)
    actual_pages = [get_texts(ocr.predict(file)) for file in files]
    assert agreement(actual_pages, expected_pages, spaces=False) >= 0.99
    assert agreement(actual_pages, expected_pages) >= 0.96


@pytest.mark.parametrize("degrees", [0, 7, 90, 180, 270])
def test_rotated_page_keeps_reading_order(ocr, degrees):
    page = PAGE.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    result = ocr.predict(encode_image(page))
    assert remove_spaces(get_texts(result)) == remove_spaces(LINES)
    assert_boxes_match_text_bounds(result, page, 12)


def test_upside_down_line_on_upright_page_is_recognised(ocr):
    lines = ["Harbour ferry timetable", "Departs every morning", "Total 128.50"]
    page = render_page(lines, (420, 200))
    last_line_box = (16, 118, 200, 166)
    page.paste(page.crop(last_line_box).rotate(180), last_line_box)
    assert remove_spaces(get_texts(ocr.predict(np.asarray(page)))) == remove_spaces(lines)


@pytest.mark.parametrize("size", [(1, 1), (300, 200), (1, 3000), (3000, 2)])
def test_blank_page_has_no_lines(ocr, size):
    assert ocr.predict(encode_image(Image.new("RGB", size, "white"))) == {"lines": []}


def test_line_without_margins_is_recognised(ocr):
    strip = render_page(["Departs 09:45"], (400, 80), 20)
    (left, top), (right, bottom) = find_text_bounds(strip)
    assert get_texts(ocr.predict(np.asarray(strip)[top - 1 : bottom + 2, left - 1 : right + 2])) == ["Departs 09:45"]


def test_long_receipt_keeps_every_line(ocr):
    lines = [f"Item {index} {index * 7}.50" for index in range(10, 70)]
    receipt = render_page(lines, (220, 1990), 18)
    result = ocr.predict(np.asarray(receipt))
    assert remove_spaces(get_texts(result)) == remove_spaces(lines)
    assert_boxes_match_text_bounds(result, receipt, 8)


def test_50_megapixel_photo_is_recognised(ocr):
    photo = Image.new("L", (8660, 5774), 255)
    photo.paste(render_page(LINES, (3000, 1200), 160, mode="L"), (5000, 4000))
    result = ocr.predict(encode_image(photo, "JPEG"))
    assert get_texts(result) == LINES
    assert_boxes_match_text_bounds(result, photo, 70)


def test_result_is_independent_of_concurrent_requests(ocr):
    pages = [
        np.asarray(PAGE),
        np.asarray(render_page(["a much longer line, to be its neighbour on the other core"], (900, 80))),
    ]
    serial_results = [ocr.predict(page) for page in pages]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ocr.predict, pages * 3)) == serial_results * 3


def test_deadline_is_checked_between_stages(ocr, monkeypatch):
    deadline, get_time, detect_text = time.monotonic() + 1000, time.monotonic, ocr._detector.detect_text

    def detect_and_advance_clock(*arguments):
        text_map = detect_text(*arguments)
        monkeypatch.setattr(
            "oarlock.pipelines.base.time", type("AdvancedClock", (), {"monotonic": lambda: get_time() + 2000})
        )
        return text_map

    monkeypatch.setattr(ocr._detector, "detect_text", detect_and_advance_clock)
    with pytest.raises(DeadlineExceededError, match="'boxes'"):
        ocr.predict(np.asarray(PAGE)[:70], deadline=deadline)


def test_each_model_is_one_region(ocr):
    assert [len(model.context.steps) for model in ocr.models] == [1, 1, 1]


def test_mismatched_or_missing_dictionary_is_load_error():
    with pytest.raises(ModelLoadError, match=r"en_dict.txt: the dictionary has 95 characters.* needs 6623"):
        load_pipeline(**ocr_settings() | {"dictionary": shared("samples", "en_dict.txt")})
    with pytest.raises(ModelLoadError, match="set `dictionary`"):
        load_pipeline(**ocr_settings() | {"dictionary": None})


@pytest.mark.parametrize("content", ["a\n \n\u2028\n", "\ufeffa\r\n \r\n\u2028", "a\n\n \n\u2028\n\n\n"])
def test_dictionary_accepts_bom_crlf_and_blank_lines(tmp_path, content):
    (tmp_path / "keys.txt").write_bytes(content.encode())
    assert read_dictionary(tmp_path / "keys.txt") == ["a", " ", "\u2028"]


def test_recogniser_accepts_lines_wider_than_its_declared_width():
    settings = {"pipeline": "text_recognition", "dictionary": shared("samples", "japan_dict.txt"), "warm_up": False}
    digits = "20487351906420487351906420487351"  # more than the 25 time steps of that width could hold
    line = render_page([digits], (640, 80))
    (left, top), (right, bottom) = find_text_bounds(line)
    with load_pipeline(shared("models", "crnn_japan_rec"), **settings) as pipeline:
        assert digits in pipeline.predict(np.asarray(line)[top - 5 : bottom + 5, left - 5 : right + 5])["text"]


@pytest.mark.slow
def test_v3_detector_and_quantised_orientation_classifier():
    overrides = {"det": shared("models", "ocrv3_det"), "cls": shared("models", "ocr_cls_quant"), "warm_up": False}
    with load_pipeline(**ocr_settings() | overrides) as pipeline:
        assert get_texts(pipeline.predict(np.asarray(PAGE.rotate(180)))) == LINES


@pytest.mark.slow
@pytest.mark.parametrize("rec", ["pir_ocrv5_mobile_rec", "pir_ocrv6_medium_rec"])
def test_newer_models_use_their_export_config(tmp_path, rec):
    """Their weights are seeded, so the expected text comes from the same model, run on tensors preprocessed here."""
    for name in ("pir_ocrv5_mobile_det", rec):
        (tmp_path / name).mkdir()
        for file in [*seeded(name).whole.iterdir(), shared("models", name, "inference.yml")]:
            (tmp_path / name / file.name).symlink_to(file)
    line = cv2.resize(np.asarray(Image.open(shared("samples", "text_line_sign.jpg"))), (320, 48))
    with oarlock.load(tmp_path / rec, warm_up=False) as model:
        [[scores]] = model.run({"x": line[None, :, :, ::-1].transpose(0, 3, 1, 2) / np.float32(127.5) - 1}).values()
    characters = yaml.safe_load((tmp_path / rec / "inference.yml").read_bytes())["PostProcess"]["character_dict"]
    class_ids = scores.argmax(1)
    expected = "".join(
        ["", *characters, " "][current]
        for previous, current in zip([0, *class_ids], class_ids, strict=False)
        if current != previous
    )
    with load_pipeline(tmp_path / rec, warm_up=False, space_threshold=1) as pipeline:
        assert pipeline.predict(line)["text"] == expected != ""

    (tmp_path / "oarlock.yaml").write_text(f"pipeline: ocr\ndet: pir_ocrv5_mobile_det\nrec: {rec}\n")
    with load_pipeline(tmp_path, warm_up=False, threshold=0, box_threshold=0, min_score=0) as pipeline:
        assert pipeline.predict(line)["lines"]


@pytest.mark.parametrize(
    ("steps", "text"),
    [("aa-ab--", "aab"), ("---", ""), ("a-_-b", "a b"), ("a_ _b", "a b"), ("a_(_字_字", "a(字字"), ("1_._1", "1.1")],
)
def test_ctc_decoding(steps, text):
    """A dash is a blank, and an underscore one that may be a space."""
    characters = ["", "a", "b", "1", ".", "(", "字", " "]
    class_ids = np.array([0 if step in "-_" else characters.index(step) for step in steps])
    space_mask = np.array([step == "_" for step in steps])
    assert decode_ctc(class_ids, np.where(class_ids, 0.75, 1), space_mask, characters) == (text, 0.75 if text else 0)


@pytest.mark.parametrize("seed", range(20))
def test_reading_order_at_any_angle(seed):
    rng = np.random.default_rng(seed)
    origins = [(x * 200, y * 30 + rng.uniform(-3, 3)) for y in range(8) for x in range(4) if rng.random() < 0.8]
    boxes = np.array(
        [np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (rng.uniform(30, 180), 20) + origin for origin in origins]
    )
    angle, permutation = rng.uniform(0, 2 * np.pi), rng.permutation(len(boxes))
    rotated = boxes[permutation] @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    assert permutation[compute_reading_order(list(rotated))].tolist() == list(range(len(boxes)))


@pytest.mark.slow
def test_variants_compiled_at_load_match_fallback_variants(ocr):
    """The table has lines of each of the narrow widths, and the page of the wide ones."""
    with load_pipeline(**ocr_settings()) as warmed_up:
        for name in ("table.jpg", "text_page.jpg"):
            actual, expected = (pipeline.predict(shared("samples", name))["lines"] for pipeline in (warmed_up, ocr))
            assert actual == [line | {"score": pytest.approx(line["score"], abs=0.0011)} for line in expected]
