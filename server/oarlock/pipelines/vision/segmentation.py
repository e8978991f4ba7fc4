"""Semantic segmentation: a class for every pixel."""

import base64
import math

import cv2
import numpy as np

from oarlock.pipelines.base import Pipeline, PipelineContext, Result, round_score
from oarlock.pipelines.exported import ExportConfig, ProcessingStep
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.settings import SegmentationSettings
from oarlock.pipelines.vision import transforms
from oarlock.pipelines.vision.labels import describe_class
from oarlock.pipelines.vision.network import ImageNetwork
from oarlock.pipelines.vision.preprocessing import Size, get_image_size, make_scaling_rule, resize_image
from oarlock.program import Array

_MAX_MASK_PIXELS = 4 << 20  # of the input of a network with a dynamic size, and of the upsampled scores
_limit_size = make_scaling_rule(lambda short, long: min(1, math.sqrt(_MAX_MASK_PIXELS / (short * long))))


class SegmentationPipeline(Pipeline):
    kind = "segmentation"

    def __init__(self, source: ModelSource, config: ExportConfig, settings: SegmentationSettings) -> None:
        with config.add_path_to_errors():
            defaults = {"Resize": transforms.PADDLEX_SEGMENTATION_RESIZE_DEFAULTS} if config.model_name else {}
            steps = [
                ProcessingStep(step.name, {**defaults.get(step.name, {}), **step.arguments})
                for step in config.preprocess_steps
            ]
            self._preprocessor = transforms.build_preprocessor(steps, transforms.SEGMENTATION)
        width, height = source.declared_size
        if width and height:
            self._preprocessor.add_resize(lambda *_: (width, height))
        else:
            self._preprocessor.add_resize(_limit_size, cv2.INTER_AREA)
        self._labels = settings.labels or []
        self._network = ImageNetwork(source, self._preprocessor, [source.find_output("segmentation model", 3, 4)])
        self.models = [self._network.model]

    def run_inference(self, pixels: Array, context: PipelineContext) -> Result:
        with context.time_stage("prepare"):
            image = self._preprocessor(pixels)
        with context.time_stage("segment"):
            output = self._network.run(image.pixels, context)[0][0]
        with context.time_stage("mask"):
            size = get_image_size(pixels)
            mask = _compute_mask(output, np.divide(image.content_size, get_image_size(image.pixels)), size)
            shares = np.bincount(mask.ravel()) / mask.size
            mask = resize_image(mask.astype(np.uint8 if len(shares) <= 256 else np.uint16), size, cv2.INTER_NEAREST)
            png = base64.b64encode(cv2.imencode(".png", mask)[1].tobytes()).decode()
        class_ids = np.flatnonzero(shares).tolist()
        classes = [{**describe_class(i, self._labels), "share": round_score(shares[i])} for i in class_ids]
        return {"classes": classes, "mask": png}


def _compute_mask(output: Array, content_fraction: Array, size: Size) -> Array:
    """`output` has class ids, or a score map per class. `content_fraction` of its width and height is not padding."""
    has_class_ids = output.dtype.kind != "f"
    planes = output.squeeze(-1) if has_class_ids and output.ndim == 3 and output.shape[-1] == 1 else output
    planes = planes.reshape(-1, *planes.shape[-2:])
    width, height = np.maximum(np.round(content_fraction * get_image_size(planes[0])), 1).astype(int)
    planes = planes[:, :height, :width]
    if has_class_ids:
        return planes[0].astype(np.uint16)
    if len(planes) == 1:  # the probability of the foreground
        planes = np.stack([1 - planes[0], planes[0]])

    # Upsampling the scores instead of the class ids keeps contours smooth.
    width, height = (max(round(side), 1) for side in _limit_size(*size))
    mask, max_scores = np.zeros((height, width), np.uint16), np.full((height, width), -np.inf, np.float32)
    for class_id in np.unique(planes.argmax(0)):
        scores = resize_image(planes[class_id], (width, height))
        mask[scores > max_scores] = class_id
        np.maximum(max_scores, scores, out=max_scores)
    return mask
