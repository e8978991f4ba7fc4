"""Single-model pipelines, configured by the file that the model's suite exported."""

import base64
import copy
import io

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

import oarlock
from oarlock.pipelines import load_pipeline
from oarlock.pipelines.drawing import draw_result, get_class_colour
from oarlock_client.errors import ModelLoadError, TooLargeError
from tests.support import image_models
from tests.support.data import shared
from tests.support.image_models import CLASSIFIER_CONFIG, DETECTOR_CONFIG, SEGMENTER_CONFIG
from tests.support.models import seeded
from tests.support.pages import render_page

ORANGE = np.full((50, 90, 3), (255, 102, 0), np.uint8)
ORANGE_CLASSES = [{"class_id": 0, "label": "red", "score": 1.0}, {"class_id": 1, "label": "green", "score": 0.4}]
STRIPES = np.eye(3, dtype=np.uint8)[np.repeat([0, 1, 1, 2], 40)][None].repeat(60, 0) * 255


def load_and_predict(directory, image, **settings):
    with load_pipeline(directory, warm_up=False, **settings) as pipeline:
        return pipeline.predict(image)


def decode_mask(result):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(result["mask"]))))


def link_seeded_model(name, directory):
    for file in [*seeded(name).whole.iterdir(), *shared("models", name).glob("*.y*ml")]:
        (directory / file.name).symlink_to(file)
    return directory


def test_classification_returns_top_k_classes(tmp_path):
    bordered = np.pad(ORANGE, ((2, 2), (30, 30), (0, 0)))  # the centre crop excludes the border
    with load_pipeline(image_models.classifier(tmp_path)) as pipeline:
        assert pipeline.predict(bordered) == pipeline.predict(ORANGE[:1, :1]) == {"classes": ORANGE_CLASSES}
        with pytest.raises(TooLargeError, match="aspect ratio"):
            pipeline._preprocessor(np.zeros((1, 70_000, 3), np.uint8))


def test_settings_override_export_config(tmp_path):
    image_models.classifier(
        tmp_path, settings="Pipeline: Classification\ntop_k: 1\nlabels: [0, 90, 180]\nmax_pixels: 4500"
    )
    assert load_and_predict(tmp_path, ORANGE) == {"classes": [{"class_id": 0, "label": "0", "score": 1.0}]}
    with pytest.raises(TooLargeError, match="4500 pixels"):
        load_and_predict(tmp_path, STRIPES)


def test_detection_returns_boxes_in_original_coordinates(tmp_path):
    result = load_and_predict(image_models.save_detector(tmp_path), image := np.zeros((320, 128, 3), np.uint8))
    assert result["objects"] == [
        {"class_id": 1, "label": "buoy", "score": 0.9, "box": [32, 80, 128, 240]},
        {"class_id": 0, "label": "boat", "score": 0.6, "box": [0, 0, 64, 160]},
    ]
    assert draw_result(image, result).getpixel((32, 200)) == get_class_colour(1)
    assert load_and_predict(tmp_path, image, min_score=0.95) == {"objects": []}


@pytest.mark.parametrize(
    "steps",
    [
        SEGMENTER_CONFIG["Deploy"]["transforms"],
        [{"type": "Normalize"}],
        [{"type": "ResizeByLong", "long_size": 80}, {"type": "Padding", "target_size": [96, 96]}],
    ],
)
def test_segmentation_returns_mask_of_original_size(tmp_path, steps):
    result = load_and_predict(
        image_models.save_segmenter(tmp_path, {"Deploy": {"transforms": steps}}), STRIPES, labels=["sea"]
    )
    assert np.array_equal(decode_mask(result), STRIPES.argmax(2))
    shares = [(prediction["label"], prediction["share"]) for prediction in result["classes"]]
    assert shares == [("sea", 0.25), ("1", 0.5), ("2", 0.25)]
    is_changed = (np.asarray(draw_result(STRIPES, result))[-1] != STRIPES[-1]).any(1)
    assert is_changed.tolist() == [False] * 40 + [True] * 120


def test_portrait_mask_matches_model_scores():
    directory = shared("models", "humanseg_v2_portrait")
    photo = np.asarray(Image.open(shared("samples", "portrait.jpg")))
    with oarlock.load(directory, warm_up=False) as model:
        x = cv2.resize(photo, (256, 144)).transpose(2, 0, 1)[None] / np.float32(127.5) - 1
        [[scores]] = model.run({"x": x}).values()
    expected = cv2.resize(scores[1], (1280, 720)) > 0.5
    assert 0.1 < expected.mean() < 0.6
    assert (decode_mask(load_and_predict(directory, photo)) != expected).mean() < 1e-4


def test_text_detection_returns_line_boxes():
    result = load_and_predict(
        shared("models", "ocrv4_det"),
        np.asarray(render_page(["One", "and two"], (200, 130))),
        pipeline="text_detection",
    )
    assert np.abs(np.array([line["box"][0] for line in result["lines"]]) - [(22, 28), (22, 78)]).max() < 9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["picodet_pedestrian", "pir_doclayout_s"])
def test_public_detectors_match_direct_model_run(tmp_path, name):
    photo, side = np.asarray(Image.open(shared("samples", "portrait.jpg"))), 480 if name.startswith("pir") else 320
    x = cv2.resize(photo, (side, side), interpolation=cv2.INTER_CUBIC)
    x = (x / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225) if name.startswith("pir") else x
    feeds = {
        "image": x.transpose(2, 0, 1)[None].astype("f"),
        "scale_factor": np.array([[side / 720, side / 1280]], "f"),
    }
    with oarlock.load(link_seeded_model(name, tmp_path), warm_up=False) as model:
        rows = next(iter(model.run(feeds).values()))
    objects = load_and_predict(tmp_path, photo, min_score=0)["objects"]
    actual = np.array(
        [[prediction["class_id"], 100 * prediction["score"], *prediction["box"]] for prediction in objects]
    )
    expected = (rows * (1, 100, 1, 1, 1, 1)).clip(0, (99, 100, 1280, 720, 1280, 720))
    assert len(actual) == len(rows) > 0
    assert np.mean([np.abs(actual - row).max(1).min() < 0.6 for row in expected]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "key"),
    [
        ("pir_lcnet_doc_ori", "classification", "classes"),
        ("liteseg_human", "segmentation", "mask"),
        ("pir_ocrv5_server_det", "text_detection", "lines"),
        ("pir_slanet", "table_structure", None),
    ],
)
def test_public_export_configs_load(tmp_path, name, kind, key):
    with load_pipeline(link_seeded_model(name, tmp_path), warm_up=False) as pipeline:
        assert pipeline.kind == kind
        assert key is None or key in pipeline.predict(STRIPES)


def edit_config(config, edit):
    config = copy.deepcopy(config)
    edit(config)
    return config


@pytest.mark.parametrize(
    ("save_function", "config", "message"),
    [
        (
            "classifier",
            edit_config(CLASSIFIER_CONFIG, lambda d: d["PreProcess"]["transform_ops"].append({"Blur": {}})),
            "'Blur'",
        ),
        (
            "classifier",
            edit_config(CLASSIFIER_CONFIG, lambda d: d["PostProcess"].update(SavePreLabel={})),
            "'SavePreLabel'",
        ),
        (
            "classifier",
            edit_config(CLASSIFIER_CONFIG, lambda d: d.update(PostProcess={"name": "SASTPostProcess"})),
            "'SAST",
        ),
        ("classifier", edit_config(CLASSIFIER_CONFIG, lambda d: d.pop("PostProcess")), "takes only tensors"),
        ("classifier", edit_config(CLASSIFIER_CONFIG, lambda d: d.update(PreProcess={})), "'transform_ops' is missing"),
        ("classifier", ["a list"], "key: value"),
        (
            "save_detector",
            edit_config(DETECTOR_CONFIG, lambda d: d["Preprocess"].append({"type": "WarpAffine"})),
            "'WarpAffine'",
        ),
        (
            "save_detector",
            edit_config(DETECTOR_CONFIG, lambda d: d["Preprocess"][1].update(to_bgr=True)),
            "'Permute'.*to_bgr",
        ),
        (
            "save_detector",
            edit_config(DETECTOR_CONFIG, lambda d: d["Preprocess"][0].update(interp=9)),
            "'Resize'.*interp",
        ),
        ("save_detector", DETECTOR_CONFIG | {"mask": True}, "'mask'"),
        ("save_segmenter", {"Deploy": {"transforms": [{"type": "Normalize", "std": 0}]}}, "cannot be zero"),
        ("save_segmenter", DETECTOR_CONFIG, "a detector .* needs an output of rank 2"),
    ],
)
def test_unsupported_export_config_is_rejected_with_cause(tmp_path, save_function, config, message):
    with pytest.raises(ModelLoadError, match=message):
        load_pipeline(getattr(image_models, save_function)(tmp_path, config))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("pipeline: orc", "unknown pipeline 'orc'"),
        ("pipeline: ocr\nrec: .", "det: Field required"),
        ("pipeline: ocr\ndet: nowhere\nrec: .", "nowhere: no such file"),
        ("pipeline: auto\ntopk: 3", "did you mean 'top_k'"),
        ("pipeline: detection", "describes a classification model"),
    ],
)
def test_invalid_settings_are_rejected_with_cause(tmp_path, settings, message):
    with pytest.raises(ModelLoadError, match=message):
        load_pipeline(image_models.classifier(tmp_path, settings=settings))


def test_export_config_accepts_bom_crlf_and_any_name_case(tmp_path):
    (image_models.classifier(tmp_path) / "inference.yml").unlink()
    (tmp_path / "Inference.YAML").write_text(yaml.safe_dump(CLASSIFIER_CONFIG), "utf-8-sig", newline="\r\n")
    assert load_and_predict(tmp_path, ORANGE) == {"classes": ORANGE_CLASSES}
