"""OCR of a page: detect text lines, then crop, orient and recognise each, and sort them into reading order.

Each line is processed separately, on one core. Its text therefore depends on no other line or request, and one
line's Python code overlaps with another's inference.
"""

import functools
import math
from contextlib import ExitStack
from typing import NamedTuple

import cv2
import numpy as np

from oarlock.pipelines.base import Pipeline, PipelineContext, Result, round_score
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.ocr.orientation import OrientationClassifier
from oarlock.pipelines.ocr.parallel_mapper import ParallelMapper
from oarlock.pipelines.ocr.reading_order import compute_reading_order
from oarlock.pipelines.ocr.text_detection import LineCandidate, TextDetector, TextMap
from oarlock.pipelines.ocr.text_recognition import RecognisedText, TextRecogniser
from oarlock.pipelines.settings import OcrSettings
from oarlock.pipelines.vision.preprocessing import get_image_size, resize_with_antialiasing
from oarlock.program import Array
from oarlock.system.cpu import get_cpu_budget

# Ratios of a box's height to its width. Between the two, a box may hold vertical text or one narrow character.
_MIN_VERTICAL_RATIO, _MAX_HORIZONTAL_RATIO = 1.5, 3.0
_MIN_CLASSIFIABLE_LENGTH = 4.0  # width / height; on a shorter line the classifier is no better than the recogniser
_PAGE_ORIENTATION_LINE_COUNT = 2
_FLIPPED_THRESHOLD, _UPRIGHT_THRESHOLD = 0.9, 0.1  # of the probability that a line is upside down
_CONFIDENT_SCORE = 0.95  # from this score, no other rotation of a line is tried
_MIN_SCORE_IMPROVEMENT = 0.02
_NOISE_CHARACTERS = " \"'`.,"  # dust and fragments of ruled lines are recognised as these
_MAX_WARP_SIDE = 32_000  # OpenCV's limit is 32,767


class TextLine(NamedTuple):
    recognised: RecognisedText
    box: Array
    quarter_turns: int  # the anticlockwise rotation that makes its crop upright


class OcrPipeline(Pipeline):
    kind = "ocr"

    def __init__(self, det: ModelSource, rec: ModelSource, cls: ModelSource | None, settings: OcrSettings) -> None:
        with ExitStack() as on_failure:
            self._recogniser = TextRecogniser(rec, settings)
            on_failure.enter_context(self._recogniser.network.model)
            self._detector = TextDetector(det, settings, use_exported_sizes=False)
            on_failure.enter_context(self._detector.network.model)
            self._classifier = OrientationClassifier(cls) if cls else None
            on_failure.pop_all()
        self.models = [stage.network.model for stage in (self._detector, self._classifier, self._recogniser) if stage]
        self._min_score = settings.min_score
        self._mapper = ParallelMapper(rec.options.get("threads") or get_cpu_budget())
        if self._recogniser.network.model.options.warm_up:
            self._recogniser.warm_up()

    def run_inference(self, pixels: Array, context: PipelineContext) -> Result:
        text_map = self._detector.detect_text(pixels, context)
        is_page_upright = self._is_page_upright(pixels, text_map, context)

        def recognise_candidate(candidate: LineCandidate) -> TextLine | None:
            box_and_crop = self._crop_candidate(pixels, text_map, candidate, context)
            return self._recognise_line(*box_and_crop, is_page_upright, context) if box_and_crop else None

        lines = [
            line
            for line in self._mapper.map(recognise_candidate, text_map.candidates)
            if line and line.recognised.text.strip(_NOISE_CHARACTERS) and line.recognised.score >= self._min_score
        ]
        order = compute_reading_order([np.roll(line.box, -line.quarter_turns, axis=0) for line in lines])
        return {
            "lines": [
                {"text": text.strip(), "score": round_score(score), "box": box.astype(int).tolist()}
                for (text, score), box, _ in (lines[index] for index in order)
            ]
        }

    def close(self) -> None:
        self._mapper.close()
        super().close()

    def _is_page_upright(self, pixels: Array, text_map: TextMap, context: PipelineContext) -> bool:
        """Whether the longest lines are upright. If so, only a line with a low score is classified."""
        if (classifier := self._classifier) is None:
            return True

        def is_line_upright(candidate: LineCandidate) -> bool:
            if (box_and_crop := self._crop_candidate(pixels, text_map, candidate, context)) is None:
                return False
            _, crop = box_and_crop
            is_horizontal = crop.shape[0] < _MIN_VERTICAL_RATIO * crop.shape[1]
            return is_horizontal and classifier.predict_flip_probability(crop, context) <= _UPRIGHT_THRESHOLD

        return all(self._mapper.map(is_line_upright, text_map.candidates[:_PAGE_ORIENTATION_LINE_COUNT]))

    def _crop_candidate(
        self, pixels: Array, text_map: TextMap, candidate: LineCandidate, context: PipelineContext
    ) -> tuple[Array, Array] | None:
        """The candidate's box and its pixels, or None if it is not text."""
        with context.time_stage("boxes"):
            if (box_and_score := text_map.compute_box(candidate)) is None:
                return None
            box, _ = box_and_score
            return box, _crop_box(pixels, box, 2 * self._recogniser.height)

    def _recognise_line(self, box: Array, crop: Array, is_page_upright: bool, context: PipelineContext) -> TextLine:
        @functools.cache
        def recognise_rotated(quarter_turns: int) -> TextLine:
            rotated = _rotate_crop(crop, quarter_turns)
            return TextLine(self._recogniser.recognise_text(rotated, context, single_threaded=True), box, quarter_turns)

        height_ratio = crop.shape[0] / crop.shape[1]
        is_short = height_ratio > 1 / _MIN_CLASSIFIABLE_LENGTH
        is_likely_upright = height_ratio < _MAX_HORIZONTAL_RATIO and (is_page_upright or is_short)
        if is_likely_upright and _is_confident(line := recognise_rotated(0)):
            return line
        quarter_turns, flip_probability = int(height_ratio >= _MIN_VERTICAL_RATIO), 0.0
        if self._classifier:
            flip_probability = self._classifier.predict_flip_probability(_rotate_crop(crop, quarter_turns), context)
        line = recognise_rotated(quarter_turns + 2 * (flip_probability > _FLIPPED_THRESHOLD))
        if flip_probability > _UPRIGHT_THRESHOLD and not _is_confident(line):  # the classifier is often wrong
            opposite = recognise_rotated((line.quarter_turns + 2) % 4)
            line = opposite if opposite.recognised.score > line.recognised.score + _MIN_SCORE_IMPROVEMENT else line
        return line


def _crop_box(pixels: Array, box: Array, max_short_side: int) -> Array:
    """Warp the quadrilateral `box` to a rectangle, downscaled if its short side exceeds `max_short_side`."""
    width = max(math.dist(box[0], box[1]), math.dist(box[3], box[2]))
    height = max(math.dist(box[0], box[3]), math.dist(box[1], box[2]))
    left, top = np.maximum(box.min(0).astype(int) - 2, 0)
    right, bottom = box.max(0).astype(int) + 3
    region, corners = pixels[top:bottom, left:right], box - (left, top)
    region_size = get_image_size(region)
    if (scale := min(max_short_side / min(width, height), _MAX_WARP_SIDE / max(*region_size, width, height))) < 1:
        scaled_size = math.ceil(region_size[0] * scale), math.ceil(region_size[1] * scale)
        region = resize_with_antialiasing(region, scaled_size)
        corners, width, height = corners * get_image_size(region) / region_size, width * scale, height * scale
    size = max(int(width), 1), max(int(height), 1)
    target = np.array([(0, 0), (size[0], 0), size, (0, size[1])], np.float32)
    transform = cv2.getPerspectiveTransform(corners.astype(np.float32), target)
    return cv2.warpPerspective(region, transform, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _is_confident(line: TextLine) -> bool:
    return line.recognised.score >= _CONFIDENT_SCORE and any(map(str.isalnum, line.recognised.text))


def _rotate_crop(crop: Array, quarter_turns: int) -> Array:
    return np.ascontiguousarray(np.rot90(crop, quarter_turns)) if quarter_turns else crop
