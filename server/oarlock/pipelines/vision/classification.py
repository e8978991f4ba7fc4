"""Image classification: the top-k classes of a whole image."""

from typing import Any

import numpy as np
from pydantic import PositiveInt

from oarlock.pipelines.base import Pipeline, PipelineContext, Result, round_score
from oarlock.pipelines.exported import ExportConfig
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.settings import ClassificationSettings
from oarlock.pipelines.vision import transforms
from oarlock.pipelines.vision.labels import describe_class
from oarlock.pipelines.vision.network import ImageNetwork
from oarlock.program import Array


def _parse_topk(
    topk: PositiveInt = 1, label_list: list[str] | None = None, class_id_map_file: Any = None
) -> tuple[int, Any]:
    """`class_id_map_file` is ignored: it is a path on the machine that trained the model."""
    return topk, label_list


class ClassificationPipeline(Pipeline):
    kind = "classification"

    def __init__(self, source: ModelSource, config: ExportConfig, settings: ClassificationSettings) -> None:
        with config.add_path_to_errors():
            self._preprocessor = transforms.build_preprocessor(config.preprocess_steps, transforms.CLASSIFICATION)
            top_k, labels = config.postprocess_step.call_handler({"Topk": _parse_topk})
        self._top_k, self._labels = settings.top_k or top_k, settings.labels or labels or []
        self._network = ImageNetwork(source, self._preprocessor, [source.find_output("classifier", 2)])
        self.models = [self._network.model]

    def run_inference(self, pixels: Array, context: PipelineContext) -> Result:
        with context.time_stage("prepare"):
            image = self._preprocessor(pixels)
        with context.time_stage("classify"):
            scores = self._network.run(image.pixels, context)[0][0]
        class_ids = np.argsort(-scores, kind="stable")[: self._top_k].tolist()
        return {"classes": [{**describe_class(i, self._labels), "score": round_score(scores[i])} for i in class_ids]}
