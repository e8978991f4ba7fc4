"""The built-in pipeline kinds, each with its settings and its factory.

A server reads this table even if it serves only tensors, so only a factory imports the modules that need OpenCV.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from oarlock.pipelines.base import Pipeline
from oarlock.pipelines.exported import NAMES, ExportConfig
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.settings import (
    ClassificationSettings,
    DetectionSettings,
    OcrSettings,
    PipelineSettings,
    SegmentationSettings,
    SingleModelSettings,
    TableSettings,
    TextDetectionSettings,
    TextRecognitionSettings,
)
from oarlock_client.errors import ModelLoadError

ModelReader: TypeAlias = Callable[[Path | None], ModelSource]  # None means the model in the pipeline's own directory
PipelineFactory: TypeAlias = Callable[[Any, ModelReader], Pipeline]

F = TypeVar("F", bound=PipelineFactory)


class PipelineKind(NamedTuple):
    settings_type: type[PipelineSettings]
    factory: PipelineFactory


PIPELINE_KINDS: dict[str, PipelineKind] = {}


def create_pipeline(kind: str, settings: PipelineSettings, read_model: ModelReader) -> Pipeline:
    import cv2

    cv2.setNumThreads(1)  # its thread pool spins after each small task, on the cores that inference needs
    return PIPELINE_KINDS[kind].factory(settings, read_model)


def _register_kind(kind: str, settings_type: type[PipelineSettings]) -> Callable[[F], F]:
    def register_factory(factory: F) -> F:
        PIPELINE_KINDS[kind] = PipelineKind(settings_type, factory)
        return factory

    return register_factory


@_register_kind("ocr", OcrSettings)
def _create_ocr(settings: OcrSettings, read_model: ModelReader) -> Pipeline:
    from oarlock.pipelines.ocr.pipeline import OcrPipeline

    detector, recogniser = read_model(settings.det), read_model(settings.rec)
    return OcrPipeline(detector, recogniser, read_model(settings.cls) if settings.cls else None, settings)


@_register_kind("table", TableSettings)
def _create_table(settings: TableSettings, read_model: ModelReader) -> Pipeline:
    from oarlock.pipelines.documents.table import TablePipeline

    ocr = _create_ocr(settings, read_model)
    try:
        return TablePipeline(read_model(settings.table), ocr)
    except BaseException:
        ocr.close()
        raise


@_register_kind("classification", ClassificationSettings)
def _create_classification(settings: ClassificationSettings, read_model: ModelReader) -> Pipeline:
    from oarlock.pipelines.vision.classification import ClassificationPipeline

    source = read_model(settings.model)
    return ClassificationPipeline(source, _require_export_config(source, "classification"), settings)


@_register_kind("detection", DetectionSettings)
def _create_detection(settings: DetectionSettings, read_model: ModelReader) -> Pipeline:
    from oarlock.pipelines.vision.detection import DetectionPipeline

    source = read_model(settings.model)
    return DetectionPipeline(source, _require_export_config(source, "detection"), settings)


@_register_kind("segmentation", SegmentationSettings)
def _create_segmentation(settings: SegmentationSettings, read_model: ModelReader) -> Pipeline:
    from oarlock.pipelines.vision.segmentation import SegmentationPipeline

    source = read_model(settings.model)
    return SegmentationPipeline(source, _require_export_config(source, "segmentation"), settings)


@_register_kind("text_detection", TextDetectionSettings)
def _create_text_detection(settings: TextDetectionSettings, read_model: ModelReader) -> Pipeline:
    from oarlock.pipelines.ocr.text_detection import TextDetectionPipeline

    return TextDetectionPipeline(read_model(settings.model), settings)


@_register_kind("text_recognition", TextRecognitionSettings)
def _create_text_recognition(settings: TextRecognitionSettings, read_model: ModelReader) -> Pipeline:
    from oarlock.pipelines.ocr.text_recognition import TextRecognitionPipeline

    return TextRecognitionPipeline(read_model(settings.model), settings)


@_register_kind("table_structure", SingleModelSettings)
def _create_table_structure(settings: SingleModelSettings, read_model: ModelReader) -> Pipeline:
    from oarlock.pipelines.documents.table import TablePipeline

    return TablePipeline(read_model(settings.model))


def _require_export_config(source: ModelSource, kind: str) -> ExportConfig:
    if (config := source.export_config) is None:
        raise ModelLoadError(f"{source.path}: a {kind} pipeline needs the model's {' or '.join(NAMES)}")
    with config.add_path_to_errors():
        if config.pipeline_kind != kind:
            raise ModelLoadError(f"the file describes a {config.pipeline_kind} model, but `pipeline` is {kind}")
    return config
