"""Object detection, with a PaddleDetection model that was exported with its own postprocessing."""

import numpy as np

from oarlock.pipelines.base import Pipeline, PipelineContext, Result, round_score
from oarlock.pipelines.exported import ExportConfig
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.settings import DetectionSettings
from oarlock.pipelines.vision import transforms
from oarlock.pipelines.vision.labels import describe_class
from oarlock.pipelines.vision.network import ImageNetwork
from oarlock.pipelines.vision.preprocessing import get_image_size
from oarlock.program import Array
from oarlock_client.errors import ModelLoadError

_COLUMN_COUNT = 6  # class, score, left, top, right, bottom
_UNSUPPORTED_POSTPROCESS_KEYS = ("mask", "tracker", "layout_nms", "layout_unclip_ratio", "layout_merge_bboxes_mode")


class DetectionPipeline(Pipeline):
    kind = "detection"

    def __init__(self, source: ModelSource, config: ExportConfig, settings: DetectionSettings) -> None:
        with config.add_path_to_errors():
            document = config.document
            if unsupported_keys := [key for key in _UNSUPPORTED_POSTPROCESS_KEYS if document.get(key)]:
                raise ModelLoadError(f"the step {unsupported_keys[0]!r} is not supported")
            self._preprocessor = transforms.build_preprocessor(config.preprocess_steps, transforms.DETECTION)
            self._labels = settings.labels or [str(label) for label in document.get("label_list") or ()]
            self._min_score = (
                float(document.get("draw_threshold", 0.5)) if settings.min_score is None else settings.min_score
            )
        output_name = source.find_output("detector with rows of class, score and box", 2)
        if (column_count := source.get_shape(output_name)[1]) not in (_COLUMN_COUNT, -1):
            raise ModelLoadError(
                f"{source.path}: the output {output_name!r} must have {_COLUMN_COUNT} columns, got {column_count}"
            )
        self._extra_inputs = [name for name in ("im_shape", "scale_factor") if name in source.program.feed_names]
        self._network = ImageNetwork(source, self._preprocessor, [output_name], extra_inputs=self._extra_inputs)
        self.models = [self._network.model]

    def run_inference(self, pixels: Array, context: PipelineContext) -> Result:
        with context.time_stage("prepare"):
            image = self._preprocessor(pixels)
        geometry = {"im_shape": image.content_size, "scale_factor": image.scale}
        extra_feeds = {name: np.array([geometry[name][::-1]], np.float32) for name in self._extra_inputs}
        with context.time_stage("detect"):
            [rows] = self._network.run(image.pixels, context, single_threaded=False, **extra_feeds)
        if rows.shape[1] != _COLUMN_COUNT:  # the older NMS ops return another shape for an empty result
            return {"objects": []}
        rows = rows[(rows[:, 0] >= 0) & (rows[:, 1] > self._min_score)]
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        corners = rows[:, 2:].reshape(-1, 2, 2) / (1 if "scale_factor" in extra_feeds else np.array(image.scale))
        boxes = corners.clip(0, get_image_size(pixels)).round().astype(int).reshape(-1, 4).tolist()
        objects = [
            {**describe_class(int(row[0]), self._labels), "score": round_score(row[1]), "box": box}
            for row, box in zip(rows, boxes, strict=True)
        ]
        return {"objects": objects}
