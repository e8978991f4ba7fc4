"""`oarlock run` on images: the result as JSON, or drawn on the image."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from oarlock.cli import common
from oarlock.pipelines import Result, load_pipeline
from oarlock_client.errors import InvalidArgumentError, OarlockError

_FORMAT_BY_SUFFIX = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def run_images(
    model: Path,
    image_paths: Sequence[Path],
    output_path: Path | None,
    drawing_path: Path | None,
    font_path: Path | None,
    options: Mapping[str, Any],
) -> None:
    """Writes a line of JSON for each image."""
    if drawing_path and len(image_paths) > 1:
        raise InvalidArgumentError("--draw takes one image at a time")
    if drawing_path and drawing_path.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise InvalidArgumentError(
            f"cannot write {drawing_path}: the name must end in one of {', '.join(_FORMAT_BY_SUFFIX)}"
        )
    is_single_document = len(image_paths) == 1 and output_path is not None and output_path.suffix.lower() != ".jsonl"
    common.check_suffix(output_path, ".json" if is_single_document else ".jsonl")
    lines = []
    with load_pipeline(model, **options, warm_up=False) as pipeline:
        for image_path in image_paths:
            try:
                result = pipeline.predict(image_path)
            except OarlockError as error:
                raise type(error)(f"{image_path}: {error}") from None
            lines.append(_format_json_line(result))
            if not output_path:
                sys.stdout.buffer.write(lines[-1].encode())
                sys.stdout.buffer.flush()
        if output_path:
            common.write_text(output_path, "".join(lines))
        if drawing_path:
            from oarlock.pipelines.drawing import draw_result

            annotated_image = draw_result(pipeline.open(image_paths[0]).decode(), result, font_path)
            with common.open_output_file(drawing_path) as stream:
                annotated_image.save(stream, _FORMAT_BY_SUFFIX[drawing_path.suffix.lower()])


def _format_json_line(result: Result) -> str:
    return json.dumps(result, ensure_ascii=False) + "\n"
