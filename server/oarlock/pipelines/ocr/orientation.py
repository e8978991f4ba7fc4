"""Classifies a text line as upright or upside down."""

import numpy as np

from oarlock.pipelines.base import PipelineContext
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.ocr.text_recognition import LINE_HEIGHT, create_line_preprocessor, resize_to_bucket
from oarlock.pipelines.vision import transforms
from oarlock.pipelines.vision.network import ImageNetwork
from oarlock.program import Array
from oarlock_client.errors import ModelLoadError


class OrientationClassifier:
    def __init__(self, source: ModelSource) -> None:
        output_name = source.find_output("text orientation classifier", 2)
        if (class_count := source.get_shape(output_name)[1]) != 2:
            raise ModelLoadError(f"{source.path}: `cls` must have 2 classes, 0 and 180 degrees, got {class_count}")
        self._has_export_config = source.export_config is not None
        if config := source.export_config:
            with config.add_path_to_errors():
                self._preprocessor = transforms.build_preprocessor(config.preprocess_steps, transforms.CLASSIFICATION)
        else:
            self._preprocessor = create_line_preprocessor()
        width, height = source.declared_size
        self._width, self._height = width or 4 * LINE_HEIGHT, height or LINE_HEIGHT
        size = None if self._has_export_config else (self._width, self._height)
        self.network = ImageNetwork(source, self._preprocessor, [output_name], size=size)
        if self.network.model.options.warm_up and size:
            self.network.specialise(np.zeros((self._height, self._width, 3), np.float32))

    def predict_flip_probability(self, line: Array, context: PipelineContext) -> float:
        """The probability that `line` is upside down."""
        with context.time_stage("orient"):
            if self._has_export_config:
                pixels = self._preprocessor(line).pixels
            else:  # a centre crop of a long line is classified more accurately than the whole line, downscaled
                excess_width = max(line.shape[1] - line.shape[0] * self._width // self._height, 0)
                centre = line[:, excess_width // 2 : line.shape[1] - excess_width // 2]
                pixels = resize_to_bucket(centre, self._preprocessor, self._height, (self._width,))
            return float(self.network.run(pixels, context, single_threaded=True)[0][0, 1])
