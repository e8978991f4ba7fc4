"""Comparisons with PaddleX's processors and with RapidOCR. Each is installed in a separate environment."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.contenders import worker
from benchmarks.environments import site_packages
from oarlock.pipelines.base import PipelineContext
from oarlock.pipelines.exported import ProcessingStep
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.ocr.text_detection import DetectorParameters, TextMap
from oarlock.pipelines.ocr.text_recognition import decode_ctc
from oarlock.pipelines.vision import transforms
from oarlock.pipelines.vision.network import ImageNetwork
from tests.support import image_models
from tests.support.data import shared
from tests.support.pages import agreement, get_texts, random_page

pytestmark = pytest.mark.slow

# The packages' own start-up code looks for model hosts on the internet, so only the processors are imported.
PADDLEX_SETUP = """
import importlib, importlib.util, sys, types
root = importlib.util.find_spec("paddlex").submodule_search_locations[0]
tasks = dict(classes="image_classification", objects="object_detection", lines="text_detection")
tasks.update(words="text_recognition", tables="table_structure_recognition", common="common")
for name in ["", ".inference", ".inference.models", *(f".inference.models.{task}" for task in tasks.values())]:
    sys.modules[f"paddlex{name}"] = package = types.ModuleType(f"paddlex{name}")
    package.__path__ = [root + name.replace(".", "/")]
sys.modules["paddlex.inference.common.reader"] = types.SimpleNamespace(ReadImage=object)
sys.modules["processors"] = processors = types.ModuleType("processors")
processors.vision = importlib.import_module(f"paddlex.inference.models.{tasks.pop('common')}.vision")
common = sys.modules["paddlex.inference.models.common"]
vars(common).update(Normalize=processors.vision.Normalize, Resize=processors.vision.Resize)
for alias, task in tasks.items():
    setattr(processors, alias, importlib.import_module(f"paddlex.inference.models.{task}.processors"))
"""
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@pytest.fixture(scope="module")
def paddlex():
    """Evaluates an expression over the processors' modules."""
    process = worker("paddlex")
    process.run("builtins:exec", PADDLEX_SETUP, {})
    yield lambda source, **names: process.run("builtins:eval", source.replace("$", "__import__('processors')."), names)
    process.stop()


@pytest.mark.parametrize(
    ("handlers", "steps", "paddlex_expression"),
    [
        (
            transforms.CLASSIFICATION,
            {"ResizeImage": {"resize_short": 256}, "CropImage": {"size": 224}, "NormalizeImage": {}},
            f"$vision.Normalize(mean={MEAN}, std={STD})($classes.Crop(224)($vision.ResizeByShort(256)([x])))[0]",
        ),
        (
            transforms.CLASSIFICATION,
            {"ResizeImage": {"size": [160, 80], "backend": "pil", "interpolation": "bicubic"}},
            "$vision.Resize([160, 80], interp='bicubic', backend='pil')([x])[0]",
        ),
        (
            transforms.DETECTION,
            {"Resize": {"target_size": [96, 320], "keep_ratio": False, "interp": 2}},
            "$objects.Resize([320, 96], interp='BICUBIC').resize(x)",
        ),
        (
            transforms.DETECTION,
            {"Resize": {"target_size": [200, 333]}, "NormalizeImage": {}, "PadStride": {"stride": 32}},
            f"$objects.PadStride(32).apply($objects.Normalize(mean={MEAN}, std={STD}).norm("
            "$objects.Resize([333, 200], keep_ratio=True).resize(x)).transpose(2, 0, 1)).transpose(1, 2, 0)",
        ),
        (
            transforms.DETECTION,
            {"Resize": {"target_size": [416, 416]}, "Pad": {"size": [416, 448]}},
            "$objects.DetPad([416, 448]).apply($objects.Resize(416, keep_ratio=True).resize(x))",
        ),
        (
            transforms.SEGMENTATION,
            {"Resize": {"target_size": [512, 300], **transforms.PADDLEX_SEGMENTATION_RESIZE_DEFAULTS}, "Normalize": {}},
            "$vision.Normalize()($vision.Resize([512, 300], True, 32)([x]))[0]",
        ),
        (
            transforms.TABLE,
            {
                "DecodeImage": {"img_mode": "BGR"},
                "ResizeTableImage": {"max_len": 488},
                "NormalizeImage": {},
                "PaddingTableImage": {"size": [488, 488]},
            },
            f"$tables.Pad(488, 0)($vision.Normalize(mean={MEAN}, std={STD})("
            "$vision.ResizeByLong(488)([x[..., ::-1].copy()])))[0][0]",
        ),
    ],
    ids=range(7),
)
def test_preprocessing_matches_paddlex(paddlex, tmp_path, handlers, steps, paddlex_expression):
    preprocessor = transforms.build_preprocessor([ProcessingStep(*step) for step in steps.items()], handlers)
    network = ImageNetwork(ModelSource(tmp_path, image_models.build_identity_program(), None, {}), preprocessor, ["y"])
    for size in [(1280, 720), (301, 517)]:
        photo = np.asarray(Image.open(shared("samples", "portrait.jpg")).resize(size))
        actual = network.run(preprocessor(photo).pixels, PipelineContext())[0][0].transpose(1, 2, 0)
        expected = paddlex(paddlex_expression, x=photo)
        quantisation_step = preprocessor.gain.max()  # the two OpenCV versions may round a pixel differently
        np.testing.assert_allclose(actual, expected, atol=1.01 * quantisation_step, rtol=0)
        assert np.abs(actual - expected).mean() < 0.05 * quantisation_step


@pytest.mark.parametrize("score_mode", ["fast", "slow"])
def test_text_boxes_match_paddlex(paddlex, ocr, score_mode):
    page = np.asarray(Image.open(shared("samples", "text_page.jpg")).rotate(5, fillcolor="white"))
    probabilities = ocr._detector.detect_text(page, PipelineContext())._probabilities
    parameters = DetectorParameters(
        box_threshold=0.6, unclip_ratio=1.5, use_dilation=False, use_contour_score=score_mode == "slow"
    )
    text_map = TextMap(probabilities, probabilities.shape, 0, (500, 500), parameters)
    boxes, scores = zip(*filter(None, map(text_map.compute_box, text_map.candidates)), strict=True)
    source = "$lines.DBPostProcess(0.3, 0.6, 1000, 1.5, False, mode)([p[None, None]], [(500, 500, 1, 1)])"
    [expected], [expected_scores] = paddlex(source, p=probabilities, mode=score_mode)
    assert len(boxes) == len(expected) > 10
    assert all(np.abs(np.array(boxes) - box).max((1, 2)).min() <= 1 for box in expected)
    np.testing.assert_allclose(sorted(scores), sorted(expected_scores), atol=0.02)


def test_ctc_decoding_matches_paddlex(paddlex):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(5), (20, 30)).astype("f")
    expected = paddlex("$words.CTCLabelDecode(list('abc'))([p])", p=probabilities)
    actual = [decode_ctc(line.argmax(1), line.max(1), np.zeros(30, bool), ["", *"abc "]) for line in probabilities]
    assert [recognised.text for recognised in actual] == expected[0]
    np.testing.assert_allclose([recognised.score for recognised in actual], expected[1], rtol=1e-5)


def test_accuracy_on_rendered_pages_is_at_least_that_of_rapidocr(ocr):
    files, expected_pages = zip(*map(random_page, range(100, 140)), strict=True)
    process, arguments = worker(None, "accuracy"), {"packages": str(site_packages("rapidocr"))}
    process.run(
        "builtins:exec", "import runners; runners.peer = runners.RapidOcr(packages, 'onnxruntime', 1)", arguments
    )
    rapidocr_pages = [
        process.run("builtins:eval", "__import__('runners').peer.run(file)['texts']", {"file": f}) for f in files
    ]
    process.stop()
    oarlock_pages = [get_texts(ocr.predict(file)) for file in files]
    for spaces in (True, False):
        accuracies = [agreement(pages, expected_pages, spaces=spaces) for pages in (oarlock_pages, rapidocr_pages)]
        print(f"spaces {'counted' if spaces else 'ignored'}: Oarlock {accuracies[0]:.2%}, RapidOCR {accuracies[1]:.2%}")
        assert accuracies[0] >= accuracies[1]
