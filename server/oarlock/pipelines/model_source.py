"""One model of a pipeline, read from its files and not yet compiled."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock.pipelines.exported import ExportConfig
from oarlock.program import Program
from oarlock_client.errors import ModelLoadError

_IMAGE_RANK = 4


@dataclass(frozen=True)
class ModelSource:
    path: Path
    program: Program
    export_config: ExportConfig | None
    options: Mapping[str, Any]  # keyword arguments of `Model`

    @property
    def image_input_name(self) -> str:
        shapes = {name: self.get_shape(name) for name in self.program.feed_names}
        for name, shape in shapes.items():
            if len(shape) == _IMAGE_RANK and shape[1] in (3, -1):
                return name
        raise ModelLoadError(
            f"{self.path}: the model has no image input of shape [N, 3, H, W]; its inputs are {shapes}"
        )

    @property
    def declared_size(self) -> tuple[int | None, int | None]:
        """The width and the height of the image input, each None if it is dynamic."""
        height, width = self.get_shape(self.image_input_name)[2:]
        return width if width > 0 else None, height if height > 0 else None

    def get_shape(self, name: str) -> tuple[int, ...]:
        var = self.program.find_var(name)
        return var.shape if var and var.shape else ()

    def find_output(self, model_type: str, *ranks: int) -> str:
        """The name of the first output that has one of `ranks`. `model_type` is for the error message."""
        shapes = {name: self.get_shape(name) for name in self.program.fetch_names}
        for name, shape in shapes.items():
            if len(shape) in ranks:
                return name
        raise ModelLoadError(
            f"{self.path}: a {model_type} needs an output of rank {' or '.join(map(str, ranks))}, "
            f"but the model's outputs are {shapes}"
        )
