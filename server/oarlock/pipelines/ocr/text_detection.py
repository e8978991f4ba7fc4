"""Detects text lines with a DB network, which outputs each pixel's probability of being text."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
import pyclipper
from pydantic import PositiveInt

from oarlock.pipelines.base import Pipeline, PipelineContext, Result, round_score
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.ocr.reading_order import compute_reading_order
from oarlock.pipelines.settings import TextDetectorSettings
from oarlock.pipelines.vision import transforms
from oarlock.pipelines.vision.network import ImageNetwork
from oarlock.pipelines.vision.preprocessing import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Preprocessor,
    Size,
    get_image_size,
    resize_with_antialiasing,
)
from oarlock.program import Array
from oarlock_client.errors import TooLargeError

_STRIDE = 32
_MAX_UPSCALE = 3.0
_MAX_PAGE_ASPECT_RATIO = 2.0  # a longer image is scaled like a page of its width, and processed in tiles
_MAX_INPUT_PIXELS = 48 << 20  # over all tiles
_MAX_UNTILED_LENGTH, _TILE_LENGTH, _TILE_OVERLAP = 4000, 2048, 128
_MIN_UNPADDED_SIDE, _MARGIN = 192, 32  # a thinner image gets margins, since the network misses a line that fills it
_MIN_BOX_SIDE = 3
_MAX_CANDIDATE_COUNT = 20_000


@dataclass(frozen=True)
class DetectorParameters:
    """The defaults apply to a model without an export config."""

    min_side: int = 736
    max_side: int = 2000
    threshold: float = 0.3
    box_threshold: float = 0.5
    unclip_ratio: float = 1.6
    use_dilation: bool = True
    use_contour_score: bool = False  # average over the contour instead of its bounding rectangle
    fixed_size: Size | None = None


class LineCandidate(NamedTuple):
    contour: Array
    rectangle: Any  # OpenCV's rotated rectangle: centre, size and angle


def _parse_det_resize(
    resize_long: PositiveInt | None = None,
    limit_side_len: PositiveInt = 736,
    limit_type: Literal["min", "max", "resize_long"] | None = None,
    image_shape: transforms.SizePair | None = None,
    keep_ratio: Literal[False] = False,
    max_side_limit: PositiveInt = 4000,
) -> dict[str, Any]:
    """As in PaddleX for PP-OCR, `resize_long` is an upper limit and never upscales."""
    if image_shape:
        return {"fixed_size": image_shape[::-1]}
    side, kind = resize_long or limit_side_len, limit_type or ("max" if resize_long else "min")
    return {"min_side": 0 if kind == "max" else side, "max_side": max_side_limit if kind == "min" else side}


def _parse_db_postprocess(
    thresh: float = 0.3,
    box_thresh: float = 0.6,
    unclip_ratio: float = 2.0,
    use_dilation: bool = False,
    score_mode: Literal["fast", "slow"] = "fast",
    box_type: Literal["quad"] = "quad",
    max_candidates: int = 1000,
) -> DetectorParameters:
    """`max_candidates` is ignored, because it would silently drop lines of a long page."""
    return DetectorParameters(
        threshold=thresh,
        box_threshold=box_thresh,
        unclip_ratio=unclip_ratio,
        use_dilation=use_dilation,
        use_contour_score=score_mode == "slow",
    )


class TextMap:
    """The network's output for one image. `compute_box` takes one candidate, so that threads can share the work."""

    def __init__(
        self, probabilities: Array, content_size: Size, margin: int, original_size: Size, parameters: DetectorParameters
    ) -> None:
        self._probabilities, self._parameters = probabilities, parameters
        self._margin, self._scale = margin, np.divide(original_size, content_size)
        self._max_coordinates = np.subtract(original_size, 1)
        mask: Array = (probabilities > parameters.threshold).view(np.uint8)
        if parameters.use_dilation:
            mask = cv2.dilate(mask, np.ones((2, 2), np.uint8))
        contours = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        candidates = [LineCandidate(contour, cv2.minAreaRect(contour)) for contour in contours]
        self.candidates = [candidate for candidate in candidates if min(candidate.rectangle[1]) >= _MIN_BOX_SIDE]
        if len(self.candidates) > _MAX_CANDIDATE_COUNT:
            raise TooLargeError(
                f"the image has {len(self.candidates)} candidate text lines, and the limit is {_MAX_CANDIDATE_COUNT}; "
                "split it into several images"
            )
        # The longest lines take the most time to recognise, so they start first.
        self.candidates.sort(key=lambda candidate: -max(candidate.rectangle[1]) / min(candidate.rectangle[1]))

    def compute_box(self, candidate: LineCandidate) -> tuple[Array, float] | None:
        """Four corners in the original image, clockwise from the top left, and a score. None if it is not text."""
        contour, rectangle = candidate
        corners, (width, height) = cv2.boxPoints(rectangle), rectangle[1]
        score = self._compute_mean_probability(contour[:, 0] if self._parameters.use_contour_score else corners)
        if score < self._parameters.box_threshold:
            return None
        # The network was trained on polygons that were shrunk by this formula.
        offset = pyclipper.PyclipperOffset()
        offset.AddPath(corners.tolist(), pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
        expanded = offset.Execute(self._parameters.unclip_ratio * width * height / (2 * (width + height)))
        if len(expanded) != 1:
            return None
        rectangle = cv2.minAreaRect(np.array(expanded[0], np.int32))
        if min(rectangle[1]) < _MIN_BOX_SIDE + 2:
            return None
        corners = (_order_corners(cv2.boxPoints(rectangle)) - self._margin) * self._scale
        box = corners.round().clip(0, self._max_coordinates).astype(np.float32)
        return (box, score) if min(math.dist(box[0], box[1]), math.dist(box[0], box[3])) >= _MIN_BOX_SIDE + 1 else None

    def _compute_mean_probability(self, polygon: Array) -> float:
        xs, ys = polygon.T.tolist()
        left, top = max(math.floor(min(xs)), 0), max(math.floor(min(ys)), 0)
        window = self._probabilities[top : math.ceil(max(ys)) + 1, left : math.ceil(max(xs)) + 1]
        mask = np.zeros(window.shape, np.uint8)
        cv2.fillPoly(mask, [(polygon - (left, top)).astype(np.int32)], (1,))
        return cv2.mean(window, mask)[0]


class TextDetector:
    def __init__(self, source: ModelSource, settings: TextDetectorSettings, *, use_exported_sizes: bool) -> None:
        self._preprocessor, parameters = Preprocessor(is_bgr=True), DetectorParameters()
        if config := source.export_config:
            with config.add_path_to_errors():
                parameters = config.postprocess_step.call_handler({"DBPostProcess": _parse_db_postprocess})
                resize_steps = [step for step in config.preprocess_steps if step.name == "DetResizeForTest"]
                other_steps = [step for step in config.preprocess_steps if step not in resize_steps]
                self._preprocessor = transforms.build_preprocessor(other_steps, transforms.TEXT_DETECTION)
                for step in resize_steps:
                    sizes = step.call_handler({step.name: _parse_det_resize})
                    parameters = replace(parameters, **sizes) if use_exported_sizes else parameters
        else:
            self._preprocessor.add_normalisation(1 / 255, IMAGENET_MEAN, IMAGENET_STD)
        width, height = source.declared_size
        overrides = settings.model_dump(include=set(vars(parameters)), exclude_none=True)
        fixed_size = (width, height) if width and height else parameters.fixed_size
        self._parameters = replace(parameters, **overrides, fixed_size=fixed_size)
        self.network = ImageNetwork(source, self._preprocessor, [source.find_output("text detector", 4)])

    def detect_text(self, pixels: Array, context: PipelineContext) -> TextMap:
        with context.time_stage("prepare"):
            content_size = self._parameters.fixed_size or self._compute_input_size(*get_image_size(pixels))
            page = self._preprocessor.convert_pixels(resize_with_antialiasing(pixels, content_size))
            margin = _MARGIN if min(content_size) < _MIN_UNPADDED_SIDE and not self._parameters.fixed_size else 0
            if margin:
                background = np.median(np.concatenate([page[0], page[-1], page[:, 0], page[:, -1]]), axis=0).tolist()
                page = cv2.copyMakeBorder(page, margin, margin, margin, margin, cv2.BORDER_CONSTANT, value=background)
        with context.time_stage("detect"):
            probabilities = self._compute_probabilities(page, context)
        with context.time_stage("boxes"):
            return TextMap(probabilities, content_size, margin, get_image_size(pixels), self._parameters)

    def _compute_input_size(self, width: int, height: int) -> Size:
        short, long = sorted((width, height))
        upscale = min(max(self._parameters.min_side / short, 1), _MAX_UPSCALE)
        page_length = min(long, max(_MAX_PAGE_ASPECT_RATIO * short, self._parameters.max_side / _MAX_UPSCALE))
        scale = min(upscale, self._parameters.max_side / page_length, math.sqrt(_MAX_INPUT_PIXELS / (short * long)))
        width, height = (max(round(int(side * scale) / _STRIDE), 1) * _STRIDE for side in (width, height))
        return width, height

    def _compute_probabilities(self, page: Array, context: PipelineContext) -> Array:
        """Tiles overlap and only the interior of each is used, so a line that crosses a tile boundary is not split."""
        axis = int(page.shape[1] > page.shape[0])
        length = page.shape[axis]
        if length <= max(_MAX_UNTILED_LENGTH, self._parameters.max_side + _STRIDE) or self._parameters.fixed_size:
            return self.network.run(page, context)[0][0, 0]
        probabilities, offset = np.empty(page.shape[:2], np.float32), 0
        while offset < length:
            start = min(max(offset - _TILE_OVERLAP, 0), length - _TILE_LENGTH)
            end = length if start + _TILE_LENGTH == length else start + _TILE_LENGTH - _TILE_OVERLAP
            tile = self.network.run(page.take(range(start, start + _TILE_LENGTH), axis), context)[0][0, 0]
            probabilities.swapaxes(0, axis)[offset:end] = tile.swapaxes(0, axis)[offset - start : end - start]
            offset = end
        return probabilities


class TextDetectionPipeline(Pipeline):
    kind = "text_detection"

    def __init__(self, source: ModelSource, settings: TextDetectorSettings) -> None:
        self._detector = TextDetector(source, settings, use_exported_sizes=True)
        self.models = [self._detector.network.model]

    def run_inference(self, pixels: Array, context: PipelineContext) -> Result:
        text_map = self._detector.detect_text(pixels, context)
        with context.time_stage("boxes"):
            lines = [line for line in map(text_map.compute_box, text_map.candidates) if line]
        lines = [lines[index] for index in compute_reading_order([box for box, _ in lines])]
        return {"lines": [{"score": round_score(score), "box": box.astype(int).tolist()} for box, score in lines]}


def _order_corners(corners: Array) -> Array:
    """OpenCV's corners are clockwise. Rotate them so that the first side points most nearly to the right."""
    cycle = corners.tolist() * 2
    first = max(range(4), key=lambda i: (cycle[i + 1][0] - cycle[i][0]) / math.dist(cycle[i], cycle[i + 1]))
    return np.array(cycle[first : first + 4])
