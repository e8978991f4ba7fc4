"""Models for tests and benchmarks: public ones, with seeded weights where they have none, and exported networks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from oarlock_client import LoDTensor
from tests.oracle.paddles import PADDLE2, PADDLE3
from tests.support.answers import assert_same_answers, assert_same_decisions, assert_same_detections, in_order
from tests.support.data import reference, shared

COMPLETE = [
    "crnn_japan_rec",
    "fluid_blazeface",
    "fluid_dqn_pong",
    "fluid_gesture_rec",
    "fluid_goal_lstm",
    "fluid_lac_seg",
    "fluid_ocr_det",
    "fluid_rumor_lstm",
    "fluid_shufflenet",
    "fluid_uci_housing",
    "humanseg_v2_portrait",
    "mtcnn_onet",
    "ocr_cls",
    "ocr_cls_quant",
    "ocrv3_det",
    "ocrv3_det_quant",
    "ocrv4_det",
    "ocrv4_rec",
    "pir_cat_dog",
    "pir_ifelse",
    "pyramidbox_lite",
    "slanet_plus",
]
# {name: gain of the seeded convs}. A gain lets the input affect the last layer without saturating it.
PROGRAM_ONLY = {
    "ctr_408_feeds": 1.7,
    "fluid_deeplabv3p": 1.7,
    "fluid_faster_rcnn": 1.7,
    "fluid_stgan": 1.7,
    "lac_bigru_viterbi": 1.7,
    "liteseg_human": 1.7,
    "mobilenetv1_onednn_fused": 2.0,
    "picodet_pedestrian": 2.1,
    "pir_doclayout_s": 2.3,
    "pir_lcnet_doc_ori": 2.3,
    "pir_ocrv5_mobile_det": 1.9,
    "pir_ocrv5_mobile_rec": 2.1,
    "pir_ocrv5_server_det": 1.3,
    "pir_ocrv5_server_rec": 1.7,
    "pir_ocrv6_medium_rec": 1.1,
    "pir_slanet": 2.3,
    "pir_uvdoc": 1.7,
    "slanet": 2.3,
    "svtr_rec_quant": 2.7,
}
DETECTORS = {"fluid_blazeface", "fluid_faster_rcnn", "picodet_pedestrian", "pir_doclayout_s", "pyramidbox_lite"}
DYNAMIC_DIMENSION_SIZE = 160


@dataclass(frozen=True)
class SeededModel:
    """A program-only model with seeded weights. `tests/oracle/in_paddle/seeding.py` describes the directories."""

    whole: Path
    probed: Path
    reference: Path
    feeds: dict
    output_count: int


def get_reference_paddle(name):
    """The Paddle that can read a public model."""
    return PADDLE3 if name.startswith("pir_") or name == "slanet_plus" else PADDLE2


def seeded(name, seed=0):
    directory, (declarations, output_count) = PADDLE2.cached(
        "seeding:write_seeded_models", str(shared("models", name)), PROGRAM_ONLY[name]
    )
    rng = np.random.default_rng(seed)
    feeds = {feed: _make_synthetic_feed(rng, feed, *declaration) for feed, declaration in declarations.items()}
    if name == "pir_uvdoc":  # it resamples its input, and noise would amplify rounding errors in the coordinates
        feeds["image"] = pictures("portrait.jpg", feeds["image"].shape, seed)
    return SeededModel(directory / "whole", directory / "probed", directory / "reference", feeds, output_count)


def public(name):
    """The directory of any public model, with weights, and feeds for it."""
    if name in COMPLETE:
        return shared("models", name), reference(name)[0]
    model = seeded(name)
    return model.whole, model.feeds


def run_in_paddle(name, feeds):
    """With oneDNN and the optimiser off. A program-only model's intermediate tensors follow its outputs."""
    return get_reference_paddle(name).infer(
        seeded(name).reference if name in PROGRAM_ONLY else shared("models", name), feeds
    )


def run_perturbed_in_paddle(name, feeds):
    """Paddle's outputs when each input element is perturbed by about one part in 100,000."""
    perturbed_feed_sets = (
        {feed: x * (1 + noise(x.shape, seed) * 1e-5) for feed, x in feeds.items()} for seed in range(3)
    )
    return [in_order(run_in_paddle(name, perturbed_feeds)) for perturbed_feeds in perturbed_feed_sets]


def assert_same_result(name, feeds, actual, expected):
    """Compare a public model's outputs with the comparison for its type: quantised, detector or other."""
    if name.endswith("_quant"):
        assert_same_decisions(actual, expected, run_perturbed_in_paddle(name, feeds))
    elif name in DETECTORS:
        assert_same_detections(actual, expected)
    else:
        assert_same_answers(actual, expected)


def export_network(paddle, constructor, **feeds):
    """The directory of a network from `in_paddle/networks.py`. Each feed is (declared shape, sample batch)."""
    return paddle.cached("networks:export_network", constructor, feeds)[0] / "model"


def pictures(sample, shape, seed=0):
    """A batch of one sample image, in [-1, 1], with independent noise on each copy."""
    with Image.open(shared("samples", sample)) as image:
        pixels = np.asarray(image.convert("RGB").resize((shape[3], shape[2])), "float32")
    return np.ascontiguousarray(pixels.transpose(2, 0, 1) / 127.5 - 1 + noise(shape, seed) * 0.02)


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def make_sequences(rng, lengths, vocabulary_size):
    return LoDTensor(rng.integers(0, vocabulary_size, (sum(lengths), 1)), [np.cumsum([0, *lengths])])


def _make_synthetic_feed(rng, name, dtype, declared_shape, lod_level):
    if lod_level:
        return make_sequences(rng, rng.integers(1, 5, 3), 20)
    batch_size = 3 if "int" in dtype else 1
    shape = [
        size if size > 0 else DYNAMIC_DIMENSION_SIZE if axis else batch_size for axis, size in enumerate(declared_shape)
    ]
    if name == "length":
        return np.array([DYNAMIC_DIMENSION_SIZE, 1, 23], dtype)
    if name == "scale_factor":
        return np.array([[0.5, 0.75]], dtype)
    if name in ("im_info", "im_shape"):
        return np.array([[DYNAMIC_DIMENSION_SIZE, DYNAMIC_DIMENSION_SIZE, 1]], dtype)
    if "int" in dtype:
        return rng.integers(0, 1000, shape, dtype)
    values = rng.standard_normal(shape, "float32")
    return values + pictures("table.jpg", shape) / 2 if len(shape) == 4 else values
