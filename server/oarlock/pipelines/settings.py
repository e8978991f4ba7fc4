"""The keys that a pipeline's `oarlock.yaml` may set."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from oarlock.pipelines.base import MAX_PIXELS

Probability = Annotated[float, Field(ge=0, le=1)]


class PipelineSettings(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    max_pixels: int = Field(MAX_PIXELS, ge=1, le=MAX_PIXELS)


class SingleModelSettings(PipelineSettings):
    model: Path | None = None  # by default, the model in the directory of the settings file


class SegmentationSettings(SingleModelSettings):
    labels: list[str] | None = None


class ClassificationSettings(SegmentationSettings):
    top_k: PositiveInt | None = None


class DetectionSettings(SegmentationSettings):
    min_score: Probability | None = None


class TextDetectorSettings(PipelineSettings):
    min_side: NonNegativeInt | None = None
    max_side: Annotated[int, Field(ge=32, le=8000)] | None = None
    threshold: Probability | None = None
    box_threshold: Probability | None = None
    unclip_ratio: PositiveFloat | None = None


class TextRecogniserSettings(PipelineSettings):
    dictionary: Path | None = None
    space_threshold: Probability = 0.05


class TextDetectionSettings(SingleModelSettings, TextDetectorSettings):
    pass


class TextRecognitionSettings(SingleModelSettings, TextRecogniserSettings):
    pass


class OcrSettings(TextDetectorSettings, TextRecogniserSettings):
    det: Path
    rec: Path
    cls: Path | None = None
    min_score: Probability = 0.5


class TableSettings(OcrSettings):
    table: Path
