"""The models that are timed, and their requests."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from oarlock_client import LoDTensor
from tests.oracle.paddles import PADDLE2, PaddleWorker
from tests.support import models
from tests.support.data import reference

SHAPE_KINDS = ("small", "large", "random")
TEST_SHAPE = "given"  # the key in results.json for the request that the tests send
RANDOM_REQUEST_COUNT = 500  # enough that few shapes repeat in a run


@dataclass(frozen=True)
class RequestSet:
    """Each request is {feed name: (shape, lod)}, and its data is a leading slice of that feed's source array."""

    label: str
    source_arrays: dict
    requests: list

    def make_feeds(self, index):
        feeds = {}
        for name, (shape, lod) in self.requests[index].items():
            data = self.source_arrays[name][(*map(slice, shape), ...)].copy()
            feeds[name] = LoDTensor(data, lod) if lod else data
        return feeds


@dataclass(frozen=True)
class Workload:
    name: str
    get_directory: Callable[[], Path]
    make_requests: Callable[[str], RequestSet]  # takes one of SHAPE_KINDS
    reference_paddle: PaddleWorker = PADDLE2
    is_batchable: bool = False  # whether dynamic batching could help a server
    has_recorded_outputs: bool = False  # for its only request

    def compute_expected_outputs(self, feeds):
        """Paddle's outputs with oneDNN and its optimiser off."""
        if self.has_recorded_outputs:
            return reference(self.name)[1]
        if self.name in models.PROGRAM_ONLY:
            return dict(list(models.run_in_paddle(self.name, feeds).items())[: models.seeded(self.name).output_count])
        return self.reference_paddle.infer(self.get_directory(), feeds)


def define_dense_requests(feed_name, make_array, small_shape, large_shape, size_ranges, constant_feeds=None):
    """`make_requests` for one dense feed. Each dimension of a random shape is sampled from `size_ranges`."""
    constant_feeds = constant_feeds or {}

    def make_requests(shape_kind):
        rng = np.random.default_rng(0)
        random_shapes = [
            tuple(int(rng.choice(np.atleast_1d(sizes))) for sizes in size_ranges) for _ in range(RANDOM_REQUEST_COUNT)
        ]
        shapes = {"small": [small_shape], "large": [large_shape], "random": random_shapes}[shape_kind]
        bounds = zip(np.min(shapes, 0), np.max(shapes, 0), strict=True)
        label = "x".join(str(low) if low == high else f"({low}-{high})" for low, high in bounds)
        constant_shapes = {name: (array.shape, []) for name, array in constant_feeds.items()}
        requests = [{feed_name: (shape, [])} | constant_shapes for shape in shapes]
        return RequestSet(label, {feed_name: make_array(tuple(np.max(shapes, 0)))} | constant_feeds, requests)

    return make_requests


def define_sequence_requests(feed_names, lengths, vocabulary_size, small_count, large_count):
    """`make_requests` for feeds that are sequences of ids. `small_count` and `large_count` count the sequences."""

    def make_requests(shape_kind):
        rng = np.random.default_rng(0)
        random_counts = rng.integers(small_count, large_count + 1, 64)
        counts = {"small": [small_count], "large": [large_count], "random": random_counts}[shape_kind]
        requests = []
        for count in counts:
            offsets = {name: np.cumsum([0, *rng.choice(lengths, count)]).tolist() for name in feed_names}
            requests.append({name: ((level[-1], 1), [level]) for name, level in offsets.items()})
        source_arrays = {name: rng.integers(0, vocabulary_size, (large_count * max(lengths), 1)) for name in feed_names}
        label = f"{counts[0] if len(counts) == 1 else f'({small_count}-{large_count})'} sequences"
        return RequestSet(label, source_arrays, requests)

    return make_requests


def define_image_requests(sample, small_shape, large_shape, size_ranges, feed_name="x", constant_feeds=None):
    make_array = partial(models.pictures, sample)
    return define_dense_requests(feed_name, make_array, small_shape, large_shape, size_ranges, constant_feeds)


def define_square_image_requests(sample, small_size, large_size):
    sizes = range(small_size, large_size + 1, 32)
    small_shape, large_shape = (1, 3, small_size, small_size), (1, 3, large_size, large_size)
    return define_image_requests(sample, small_shape, large_shape, (1, 3, sizes, sizes))


def make_public_workload(name, make_requests, **fields):
    return Workload(name, lambda: models.public(name)[0], make_requests, models.get_reference_paddle(name), **fields)


def make_exported_workload(name, constructor, feed_name, declared_shape, small_shape, large_shape, size_ranges):
    def get_directory():
        sample_batch = models.noise((4, *small_shape[1:]), seed=1)
        return models.export_network(PADDLE2, constructor, **{feed_name: (declared_shape, sample_batch)})

    make_requests = define_dense_requests(feed_name, models.noise, small_shape, large_shape, size_ranges)
    return Workload(name, get_directory, make_requests, is_batchable=True)


def make_classifier_workload(name):
    sizes = range(128, 321, 8)
    shapes = (1, 3, 224, 224), (4, 3, 224, 224), (1, 3, sizes, sizes)
    return make_exported_workload(name, f"models.{name}()", "x", [-1, 3, -1, -1], *shapes)


def make_single_request_workload(name):
    """Any public model, with the one request that the tests send it."""

    def make_requests(shape_kind):
        feeds = models.public(name)[1]
        request = {feed: (value.shape, getattr(value, "lod", [])) for feed, value in feeds.items()}
        label = "x".join(map(str, max((value.shape for value in feeds.values()), key=np.prod))) or "scalars"
        return RequestSet(label, {feed: np.asarray(value) for feed, value in feeds.items()}, [request])

    return make_public_workload(name, make_requests, has_recorded_outputs=name in models.COMPLETE)


RECOGNISER_REQUESTS = define_image_requests(
    "text_line_doc.jpg", (1, 3, 48, 160), (6, 3, 48, 320), (range(1, 7), 3, 48, range(64, 481))
)
ORIENTATION_REQUESTS = define_image_requests(
    "text_line_sign.jpg", (1, 3, 48, 192), (6, 3, 48, 192), (range(1, 17), 3, 48, range(96, 257))
)
UNIT_SCALE_FEEDS = {"scale_factor": np.ones((1, 2), "float32")}
PEDESTRIAN_REQUESTS = define_image_requests(
    "portrait.jpg", (1, 3, 320, 320), (4, 3, 320, 320), (range(1, 5), 3, 320, 320), "image", UNIT_SCALE_FEEDS
)
WORD_REQUESTS = define_sequence_requests(["words"], range(10, 41), 5000, small_count=1, large_count=32)
CTR_REQUESTS = define_sequence_requests(list(map(str, range(2, 410))), range(1, 5), 20, small_count=1, large_count=64)

OCR_MODELS = ("ocrv4_det", "ocrv4_rec", "ocr_cls")
SUITE = [
    make_public_workload("ocrv4_det", define_square_image_requests("text_page.jpg", 192, 640)),
    make_public_workload("ocrv4_rec", RECOGNISER_REQUESTS),
    make_public_workload("ocr_cls", ORIENTATION_REQUESTS, is_batchable=True),
    make_public_workload("slanet_plus", define_square_image_requests("table.jpg", 264, 488)),
    make_public_workload("humanseg_v2_portrait", define_square_image_requests("portrait.jpg", 192, 512)),
    make_public_workload("fluid_lac_seg", WORD_REQUESTS),
    make_public_workload("picodet_pedestrian", PEDESTRIAN_REQUESTS),
    make_public_workload("ctr_408_feeds", CTR_REQUESTS),
    make_public_workload("pir_ocrv5_mobile_rec", RECOGNISER_REQUESTS),
    make_public_workload("pir_ocrv5_server_det", define_square_image_requests("text_page.jpg", 96, 256)),
    make_classifier_workload("resnet50"),
    make_classifier_workload("mobilenet_v2"),
    make_classifier_workload("mobilenet_v3_small"),
    make_exported_workload(
        "encoder", "make_encoder()", "src", [-1, -1, 384], (1, 32, 384), (4, 128, 384), (1, range(8, 257), 384)
    ),
    make_exported_workload("mlp", "make_mlp()", "input", [-1, 256], (1, 256), (256, 256), (range(1, 257), 256)),
]
EVERY_PUBLIC_MODEL = [make_single_request_workload(name) for name in sorted([*models.COMPLETE, *models.PROGRAM_ONLY])]
