"""Recognises one text line with a CTC network, which outputs a character or a blank for each time step."""

import bisect
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import PositiveInt

from oarlock.pipelines.base import Pipeline, PipelineContext, Result, round_score
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.settings import TextRecogniserSettings
from oarlock.pipelines.vision import transforms
from oarlock.pipelines.vision.labels import read_dictionary
from oarlock.pipelines.vision.network import ImageNetwork
from oarlock.pipelines.vision.preprocessing import Preprocessor, pad_image, resize_with_antialiasing
from oarlock.program import Array
from oarlock_client.errors import ModelLoadError, OarlockError

LINE_HEIGHT = 48

# Lines are bucketed by width, so that a few shapes recur and each gets a compiled variant.
_COMMON_BUCKET_WIDTHS = (64, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024)
_BUCKET_WIDTHS = (*_COMMON_BUCKET_WIDTHS, 1280, 1536, 2048, 2560, 3200, 4096, 5120, 6400)
_MIN_WIDTH_SCALE = 0.9  # a line may be compressed this much to fit a narrower bucket
_COMPILE_CACHE_BYTES = 384 << 20  # holds a mobile recogniser's variants for the common widths, and a few more
_PADDING_PIXEL = np.full(3, 127.5)  # zero after normalisation
_WORD_BOUNDARY = re.compile(r"[A-Za-z0-9%][A-Za-z0-9]|[,.:;!?][A-Za-z]")


class RecognisedText(NamedTuple):
    text: str
    score: float


def create_line_preprocessor(*, is_bgr: bool = True) -> Preprocessor:
    preprocessor = Preprocessor(is_bgr=is_bgr, dtype=np.float32)
    preprocessor.add_normalisation(1 / 255, 0.5, 0.5)
    return preprocessor


def resize_to_bucket(line: Array, preprocessor: Preprocessor, height: int, bucket_widths: Sequence[int]) -> Array:
    """Scale `line` to `height`, and pad or compress it to the first bucket width that fits, or else to the last."""
    scaled_width = math.ceil(height * line.shape[1] / line.shape[0])
    width = bucket_widths[bisect.bisect_left(bucket_widths, scaled_width * _MIN_WIDTH_SCALE, hi=len(bucket_widths) - 1)]
    pixels = preprocessor.convert_pixels(resize_with_antialiasing(line, (min(scaled_width, width), height)))
    return pad_image(pixels, (width, height), _PADDING_PIXEL)


def _parse_line_height(
    image_shape: tuple[Literal[3], PositiveInt, PositiveInt] = (3, LINE_HEIGHT, 320),
    eval_mode: bool = False,
    infer_mode: bool = False,
    padding: Literal[True] = True,
) -> int:
    return image_shape[1]


def _parse_characters(
    character_dict: list[str] | None = None, use_space_char: bool = True, character_dict_path: Any = None
) -> Any:
    """The model's class count determines `use_space_char`, and `character_dict_path` is on the training machine."""
    return character_dict


class TextRecogniser:
    def __init__(self, source: ModelSource, settings: TextRecogniserSettings) -> None:
        characters, height, is_bgr = None, LINE_HEIGHT, True
        if config := source.export_config:
            with config.add_path_to_errors():
                characters = config.postprocess_step.call_handler({"CTCLabelDecode": _parse_characters})
                resize_steps = [step for step in config.preprocess_steps if step.name == "RecResizeImg"]
                other_steps = [step for step in config.preprocess_steps if step not in resize_steps]
                is_bgr = transforms.build_preprocessor(other_steps, transforms.TEXT).is_bgr
                for step in resize_steps:
                    height = step.call_handler({step.name: _parse_line_height})
        if settings.dictionary:
            characters = read_dictionary(settings.dictionary)
        if characters is None:
            raise ModelLoadError(f"{source.path}: no inference.yml lists the model's characters; set `dictionary`")
        scores_name = source.find_output("text recogniser", 3)
        class_count = source.get_shape(scores_name)[-1]
        self._alphabet = _build_alphabet(characters, class_count, settings.dictionary or source.path)

        declared_width, declared_height = source.declared_size
        self.height = declared_height or height
        self._bucket_widths: Sequence[int] = _BUCKET_WIDTHS
        self._space_threshold = settings.space_threshold if self._alphabet[-1] == " " else 1.0
        source = replace(source, options={"compile_cache_bytes": _COMPILE_CACHE_BYTES, **source.options})
        self._preprocessor = create_line_preprocessor(is_bgr=is_bgr)
        self.network = ImageNetwork(source, self._preprocessor, argmax_of=scores_name, size=(None, self.height))
        if declared_width and not self._can_run_any_width(declared_width):
            self._bucket_widths = (declared_width,)

    def recognise_text(self, line: Array, context: PipelineContext, *, single_threaded: bool = False) -> RecognisedText:
        with context.time_stage("recognise"):
            pixels = resize_to_bucket(line, self._preprocessor, self.height, self._bucket_widths)
            outputs = self.network.run(pixels, context, single_threaded=single_threaded)
            class_ids, scores, space_scores = map(np.ravel, outputs)
            return decode_ctc(class_ids.astype(int), scores, space_scores > self._space_threshold, self._alphabet)

    def warm_up(self) -> None:
        """Compile the common widths while the cache has capacity, so that the first pages are as fast as later ones."""
        model = self.network.model
        capacity_bytes = (
            model.options.compile_cache_bytes if model.device == "cpu" else model.options.device_cache_bytes
        )
        for width in self._bucket_widths[: len(_COMMON_BUCKET_WIDTHS)]:
            bytes_before = model.stats.snapshot().compile_cache_bytes
            self.network.specialise(np.zeros((self.height, width, 3), np.float32))
            bytes_after = model.stats.snapshot().compile_cache_bytes
            is_full = capacity_bytes is not None and 2 * bytes_after - bytes_before > capacity_bytes
            if bytes_after == bytes_before or is_full:
                return

    def _can_run_any_width(self, declared_width: int) -> bool:
        """Older recognisers declare their training width, although most of them accept any."""
        lines = [np.zeros((self.height, width, 3), np.float32) for width in (declared_width, 2 * declared_width)]
        try:
            narrow_shape, wide_shape = (self.network.run(line, PipelineContext())[0].shape for line in lines)
        except OarlockError:
            return False
        return wide_shape[0] == 1 and wide_shape[1] > narrow_shape[1]


class TextRecognitionPipeline(Pipeline):
    kind = "text_recognition"

    def __init__(self, source: ModelSource, settings: TextRecogniserSettings) -> None:
        self._recogniser = TextRecogniser(source, settings)
        self.models = [self._recogniser.network.model]

    def run_inference(self, pixels: Array, context: PipelineContext) -> Result:
        text, score = self._recogniser.recognise_text(pixels, context)
        return {"text": text, "score": round_score(score)}


def decode_ctc(class_ids: Array, scores: Array, space_mask: Array, alphabet: Sequence[str]) -> RecognisedText:
    """Greedy decoding: merge repeated classes, and drop the blank, class 0.

    `space_mask` marks the time steps that may be a space. PP-OCR's Chinese models mostly score the blank above the
    space between two Latin words, so there a marked blank is decoded as a space.
    """
    is_character = class_ids != 0
    is_character[1:] &= class_ids[1:] != class_ids[:-1]
    if not is_character.any():
        return RecognisedText("", 0.0)
    characters = [alphabet[class_id] for class_id in class_ids[is_character].tolist()]
    cumulative_space_counts = np.cumsum(space_mask & (class_ids == 0))[is_character]
    for index in np.flatnonzero(np.diff(cumulative_space_counts)).tolist():
        if _WORD_BOUNDARY.fullmatch(characters[index] + characters[index + 1]):
            characters[index] += " "
    return RecognisedText("".join(characters), float(scores[is_character].mean()))


def _build_alphabet(characters: Sequence[str], class_count: int, error_path: Path) -> list[str]:
    """The text of each class: the blank, the characters, and in most models a space."""
    if class_count - len(characters) not in (1, 2):
        raise ModelLoadError(
            f"{error_path}: the dictionary has {len(characters)} characters, but the recogniser has {class_count} "
            f"classes, so it needs {class_count - 2} (or {class_count - 1}, if it was trained without a space)"
        )
    return ["", *characters, " "][:class_count]
