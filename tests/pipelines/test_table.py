"""The table pipeline's HTML, checked with an XML parser."""

from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from oarlock.pipelines.documents.table import assign_lines_to_cells, render_html
from tests.support.data import shared

ROWS = [["Route", "Fare", "Note"], ["North", "4.50", "Weekly"], ["South", "12.00", "<b>x"], ["Island", "7.25", "Daily"]]


def parse_rows(markup):
    return [[(cell.text or "").replace(" ", "") for cell in row] for row in ElementTree.fromstring(markup).iter("tr")]


def test_every_cell_of_rendered_table_is_recognised(table):
    image = Image.new("RGB", (470, 196), "white")
    canvas = ImageDraw.Draw(image)
    for row, cells in enumerate(ROWS):
        for column, text in enumerate(cells):
            left, top = 10 + 150 * column, 10 + 44 * row
            canvas.rectangle((left, top, left + 150, top + 44), outline="black")
            canvas.text((left + 75, top + 22), text, "black", ImageFont.load_default(22), anchor="mm")
    result = table.predict(np.asarray(image))
    assert parse_rows(result["html"]) == ROWS
    left, top, right, bottom = result["cells"][-1]["box"]
    assert 300 < left < 385 < right <= 470 and 130 < top < 164 < bottom <= 196


def test_sample_table_is_recognised(table):
    rows = parse_rows(table.predict(shared("samples", "table.jpg"))["html"])
    assert len(rows) == 16
    assert rows[0] == ["Methods", "R", "P", "F", "FPS"]
    assert rows[-1] == ["Ours(MLT-17)", "84.54", "86.62", "85.57", "12.31"]


def test_blank_page_returns_empty_table(table):
    assert table.predict(np.full((40, 40), 255, np.uint8)) == {"html": "<table></table>", "cells": [], "lines": []}


def test_text_is_escaped_in_every_cell_type():
    tokens = ["<tr>", "<td", ' colspan="2"', ">", "</td>", "<td></td>", "<td>", "</td>", "</tr>"]
    texts = ["<script>alert(1)</script>", "</td>&amp;", '"']
    cells = list(ElementTree.fromstring(render_html(tokens, texts)).iter("td"))
    assert [(cell.text, cell.attrib) for cell in cells] == list(zip(texts, [{"colspan": "2"}, {}, {}], strict=True))


def test_every_line_is_assigned_to_overlapping_or_nearest_cell():
    cells = np.array([[0, 0, 50, 40], [50, 0, 100, 40], [0, 40, 100, 60]])
    lines = np.array([[2, 2, 55, 18], [2, 20, 30, 38], [120, 0, 140, 40]])
    assert assign_lines_to_cells(cells, lines, ["two", "lines", "outside"]) == ["two lines", "outside", ""]
