"""Table recognition: a network outputs HTML tokens and a box for each cell, and OCR lines are assigned to the cells."""

import html
import re

import numpy as np

from oarlock.pipelines.base import Pipeline, PipelineContext, Result
from oarlock.pipelines.exported import ProcessingStep
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.vision import transforms
from oarlock.pipelines.vision.network import ImageNetwork
from oarlock.pipelines.vision.preprocessing import Size, get_image_size
from oarlock.program import Array
from oarlock_client.errors import ModelLoadError, TooLargeError

_SPAN_TOKENS = [f' {kind}span="{count}"' for kind in ("col", "row") for count in range(2, 21)]
_SLANET_TOKENS = [
    "<thead>",
    "</thead>",
    "<tbody>",
    "</tbody>",
    "<tr>",
    "</tr>",
    "<td",
    ">",
    "</td>",
    *_SPAN_TOKENS,
    "<td></td>",
]
_SLANET_STEPS = [
    ProcessingStep("DecodeImage", {"img_mode": "BGR"}),
    ProcessingStep("ResizeTableImage", {"max_len": 488}),
    ProcessingStep("NormalizeImage", {}),
    ProcessingStep("PaddingTableImage", {"size": 488}),
]
_MAX_SCALE_CORRECTION = 0.1
_CELL_START_TOKENS = ("<td>", "<td", "<td></td>")
_TOKEN_PATTERN = re.compile(r'</?(thead|tbody|tr|td)>|<td|>|<td></td>| (col|row)span="\d+"')


def _parse_tokens(character_dict: list[str], merge_no_span_structure: bool = True) -> list[str]:
    if invalid_tokens := [token for token in character_dict if not _TOKEN_PATTERN.fullmatch(token)]:
        raise ModelLoadError(f"character_dict has the token {invalid_tokens[0]!r}, which is not HTML table markup")
    if not merge_no_span_structure:
        return character_dict
    return list(dict.fromkeys([token for token in character_dict if token != "<td>"] + ["<td></td>"]))


class TablePipeline(Pipeline):
    """Without `ocr`, the cells are empty."""

    def __init__(self, source: ModelSource, ocr: Pipeline | None = None) -> None:
        self.kind = "table" if ocr else "table_structure"
        self._ocr, self._model_name = ocr, ""
        if config := source.export_config:
            with config.add_path_to_errors():
                self._preprocessor = transforms.build_preprocessor(config.preprocess_steps, transforms.TABLE)
                tokens = config.postprocess_step.call_handler({"TableLabelDecode": _parse_tokens})
                self._model_name = config.model_name
        else:
            self._preprocessor, tokens = transforms.build_preprocessor(_SLANET_STEPS, transforms.TABLE), _SLANET_TOKENS
        self._tokens = ["", *tokens]  # the classes are the start token, these tokens and the end token
        output_by_width = {
            shape[-1]: name for name in source.program.fetch_names if len(shape := source.get_shape(name)) == 3
        }
        boxes_name, scores_name = output_by_width.get(8) or output_by_width.get(4), output_by_width.get(len(tokens) + 2)
        if not boxes_name or not scores_name:
            raise ModelLoadError(
                f"{source.path}: a table model with {len(tokens)} tokens needs outputs of {len(tokens) + 2} classes "
                f"and of 8 or 4 coordinates, but its outputs' last dimensions are {list(output_by_width)}"
            )
        self._network = ImageNetwork(source, self._preprocessor, [boxes_name, scores_name])
        self.models = [*(ocr.models if ocr else ()), self._network.model]

    def run_inference(self, pixels: Array, context: PipelineContext) -> Result:
        lines = self._ocr.run_inference(pixels, context)["lines"] if self._ocr else []
        if self._ocr and not lines:
            return {"html": "<table></table>", "cells": [], "lines": []}
        with context.time_stage("structure"):
            [corners], [scores] = self._network.run(self._preprocessor(pixels).pixels, context)
        class_ids = scores.argmax(1).tolist()
        if (end_id := len(self._tokens)) not in class_ids[1:]:
            raise TooLargeError(f"the table needs more than the {len(class_ids)} tags that the model can output")
        tokens = [self._tokens[class_id % end_id] for class_id in class_ids[: class_ids.index(end_id, 1)]]
        cell_indexes = [index for index, token in enumerate(tokens) if token in _CELL_START_TOKENS]
        line_boxes = _compute_bounding_boxes(np.array([line["box"] for line in lines], float).reshape(-1, 4, 2))
        cell_corners = corners[cell_indexes].reshape(len(cell_indexes), corners.shape[1] // 2, 2)
        cell_boxes = self._scale_cells_to_pixels(cell_corners, get_image_size(pixels), line_boxes)
        cell_boxes = _correct_vertical_drift(cell_boxes, line_boxes).clip(0, get_image_size(pixels) * 2)
        texts = assign_lines_to_cells(cell_boxes, line_boxes, [line["text"] for line in lines])
        rounded_boxes = cell_boxes.round().astype(int).tolist()
        cells = [{"text": text, "box": box} for text, box in zip(texts, rounded_boxes, strict=True)]
        return {"html": render_html(tokens, texts), "cells": cells, "lines": lines}

    def close(self) -> None:
        if self._ocr:
            self._ocr.close()
        self._network.model.close()

    def _scale_cells_to_pixels(self, corners: Array, size: Size, line_boxes: Array) -> Array:
        """SLANet's corners are normalised to the image, and those of its successors to the padded square.

        Their programs are indistinguishable, so without a model name the scaling that best matches the lines is used.
        """
        square_boxes, image_boxes = (
            _compute_bounding_boxes((corners * scale).clip(0, size)) for scale in (max(size), size)
        )
        if self._model_name or not len(line_boxes) or not len(corners):
            return image_boxes if self._model_name == "SLANet" else square_boxes
        return max(square_boxes, image_boxes, key=lambda cell_boxes: _score_alignment(cell_boxes, line_boxes))


def assign_lines_to_cells(cell_boxes: Array, line_boxes: Array, line_texts: list[str]) -> list[str]:
    """The text of each cell. A line belongs to the cell with the highest IoU, or else to the nearest cell.

    Boxes are left, top, right, bottom.
    """
    texts_by_cell: list[list[str]] = [[] for _ in cell_boxes]
    if len(cell_boxes):
        iou, distance = _compute_iou_and_distance(line_boxes, cell_boxes)
        for text, cell_index in zip(line_texts, np.lexsort((distance, -iou))[:, 0], strict=True):
            texts_by_cell[cell_index].append(text)
    return [" ".join(texts) for texts in texts_by_cell]


def render_html(tokens: list[str], cell_texts: list[str]) -> str:
    fragments, remaining_texts = [], iter(cell_texts)
    text = ""
    for token in tokens:
        if token in _CELL_START_TOKENS:
            text = html.escape(next(remaining_texts))
        if token == "<td></td>":
            token = f"<td>{text}</td>"
        elif token in (">", "<td>"):
            token, text = token + text, ""
        fragments.append(token)
    return f"<table>{''.join(fragments)}</table>"


def _correct_vertical_drift(cell_boxes: Array, line_boxes: Array) -> Array:
    """In a long table the predicted boxes drift by up to half a row. A linear fit to the text lines corrects that."""
    if not len(cell_boxes) or not len(line_boxes):
        return cell_boxes
    iou = _compute_iou_and_distance(line_boxes, cell_boxes)[0]
    is_matched = iou.max(1) > 0
    cell_y, line_y = cell_boxes[iou.argmax(1)[is_matched], 1::2].mean(1), line_boxes[is_matched, 1::2].mean(1)
    scale, shift = np.linalg.lstsq(np.stack([cell_y, np.ones_like(cell_y)], 1), line_y)[0]
    corrected_boxes = cell_boxes * (1, scale, 1, scale) + (0, shift, 0, shift)
    if abs(scale - 1) < _MAX_SCALE_CORRECTION:
        return max(cell_boxes, corrected_boxes, key=lambda boxes: _score_alignment(boxes, line_boxes))
    return cell_boxes


def _score_alignment(cell_boxes: Array, line_boxes: Array) -> float:
    return float(_compute_iou_and_distance(line_boxes, cell_boxes)[0].max(1).sum())


def _compute_bounding_boxes(corners: Array) -> Array:
    return np.concatenate([corners.min(1), corners.max(1)], axis=1)


def _compute_iou_and_distance(line_boxes: Array, cell_boxes: Array) -> tuple[Array, Array]:
    """For each line and cell: intersection over union, and the L1 distance between their coordinates."""
    a, b = line_boxes[:, None], cell_boxes[None]
    intersection = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    area_sum = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return intersection / np.maximum(area_sum - intersection, 1e-9), np.abs(a - b).sum(-1)
