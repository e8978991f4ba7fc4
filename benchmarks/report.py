"""Write the tables of docs/performance.md, between its two markers, and its chart."""

import math
import re
import statistics
from dataclasses import dataclass

from benchmarks import ocr, results, tuned
from benchmarks.candidates import (
    OARLOCK,
    OARLOCK_NATIVE_CLIENT,
    ONNX_RUNTIME,
    OPENVINO,
    PADDLE_ENVIRONMENTS,
    STATIC_OPENVINO,
    TRITON,
)
from benchmarks.footprint import OARLOCK_RESTARTED
from benchmarks.suite import EVERY_PUBLIC_MODEL, SHAPE_KINDS, SUITE, TEST_SHAPE
from tests.support.data import REPOSITORY

PAGE_PATH = REPOSITORY / "docs" / "performance.md"
CHART_PATH = PAGE_PATH.with_name("performance.svg")
GENERATED_SECTION = re.compile(r"(?<=<!-- results -->\n).*?(?=<!-- end of results -->)", re.DOTALL)
ROW_ORDER = [f"{workload.name}/{shape_kind}" for workload in SUITE for shape_kind in SHAPE_KINDS]
ROW_ORDER += [f"{workload.name}/{TEST_SHAPE}" for workload in EVERY_PUBLIC_MODEL]
FAILURE_LABELS = {results.CANNOT_RUN: "cannot run", results.INCORRECT_OUTPUT: "incorrect output"}
SPEEDUP_HEADER = "Speedup (range)"


@dataclass(frozen=True)
class ReportTable:
    key: str
    title: str
    peers: tuple
    extra_products: tuple = ()  # shown, but excluded from the speedup
    shows_throughput: bool = False
    min_peer_seconds: float = 0.0  # rows where the peer is faster than this are excluded from the mean

    @property
    def products(self):
        return OARLOCK, *self.peers, *self.extra_products

    def select_rows(self, tables):
        return {key: tables[self.key][key] for key in ROW_ORDER if key in tables.get(self.key, {})}

    def compute_speedups(self, tables):
        """{"model/shape": median speedup} of the rows that the mean includes."""
        return {
            key: speedup.median
            for key, row in self.select_rows(tables).items()
            if (speedup := results.compute_speedup(row, self.peers))
            and min(filter(None, (results.get_median_seconds(row, peer) for peer in self.peers)))
            > self.min_peer_seconds
        }

    def format_cell(self, row, product):
        if seconds := results.get_median_seconds(row, product):
            return _format_number(1 / seconds if self.shows_throughput else seconds * 1000)
        failure = row.get(product, {}).get("failure", results.CANNOT_RUN if product in self.peers else None)
        return FAILURE_LABELS[failure] if failure else ""

    def format_row(self, key, row):
        cells = [self.format_cell(row, product) for product in self.products]
        return [key.partition("/")[0], row["input"], *cells, str(results.compute_speedup(row, self.peers) or "")]


TABLES = {
    table.key: table
    for table in [
        ReportTable("grpc-latency", "gRPC, 1 client, against Triton", (TRITON,), (OARLOCK_NATIVE_CLIENT,)),
        ReportTable(
            "grpc-throughput",
            "gRPC, 8 clients, against Triton",
            (TRITON,),
            (OARLOCK_NATIVE_CLIENT,),
            shows_throughput=True,
        ),
        ReportTable("http-latency", "HTTP, 1 client, against Triton", (TRITON,)),
        ReportTable("paddle", "In process, against Paddle Inference", tuple(PADDLE_ENVIRONMENTS)),
        ReportTable(
            "engines",
            "In process, against OpenVINO and ONNX Runtime",
            (OPENVINO, ONNX_RUNTIME),
            (STATIC_OPENVINO,),
            min_peer_seconds=0.0005,
        ),
        ReportTable("every-model", "Every public model, against Paddle Inference", tuple(PADDLE_ENVIRONMENTS)),
    ]
}


def write_report():
    tables = results.load_tables()
    paragraphs = [f"Measured on {machine}." for machine in tables.get("machine", {}).values()]
    paragraphs += [format_summary(tables), f"![Oarlock's speedup on each model]({CHART_PATH.name})"]
    for table in TABLES.values():
        if rows := table.select_rows(tables):
            unit = "Requests per second." if table.shows_throughput else "Milliseconds per request."
            header = ["Model", "Input", *table.products, SPEEDUP_HEADER]
            markdown = _format_markdown(header, [table.format_row(key, row) for key, row in rows.items()])
            paragraphs += [f"### {table.title}", unit, markdown]
    if "ocr" in tables:
        paragraphs += ["### The OCR pipeline, against RapidOCR", "Pages per second.", format_ocr_table(tables["ocr"])]
    if "tuned" in tables:
        paragraphs += ["### After tuning, against OpenVINO and ONNX Runtime in float32", "Milliseconds per request."]
        paragraphs.append(format_tuned_table(tables["tuned"]))
    if "footprint" in tables:
        paragraphs += ["### Start-up and memory, against Triton", format_footprint_table(tables["footprint"])]
    section = "\n" + "\n\n".join(paragraphs) + "\n\n"
    PAGE_PATH.write_text(GENERATED_SECTION.sub(lambda _: section, PAGE_PATH.read_text()))
    CHART_PATH.write_text(_render_chart(tables))


def format_summary(tables):
    lines = []
    for table in TABLES.values():
        if speedups := table.compute_speedups(tables):
            groups = [[value for key, value in speedups.items() if key.endswith(kind)] for kind in ("", *SHAPE_KINDS)]
            means = [f"{statistics.geometric_mean(group):.2f}" if group else "" for group in groups]
            worst_key = min(speedups, key=speedups.get)
            worst = f"{speedups[worst_key]:.2f} ({worst_key.removesuffix(f'/{TEST_SHAPE}')})"
            row_counts = f"{len(speedups)} of {len(table.select_rows(tables))}"
            lines.append([table.title, f"**{means[0]}**", *means[1:], worst, row_counts])
    return _format_markdown(["Speedup", "Mean", *map(str.title, SHAPE_KINDS), "Worst", "Rows in the mean"], lines)


def format_footprint_table(rows):
    products, lines = (OARLOCK, OARLOCK_RESTARTED, TRITON), []
    for key, title, unit in [("start", "Seconds to the first responses", 1), ("memory", "Resident MB", 1e6)]:
        medians = [_format_number(statistics.median(rows[key][product]) / unit) for product in products]
        lines.append([title, *medians, str(results.compare_rounds(rows[key][TRITON], rows[key][OARLOCK]))])
    return _format_markdown(["Three OCR models", *products, "Ratio (range)"], lines)


def format_ocr_table(rows):
    table, lines = ReportTable("ocr", "", tuple(ocr.PEER_ENGINES), shows_throughput=True), []
    for page, row in rows.items():
        cells = [page, table.format_cell(row, OARLOCK)]
        for peer in table.peers:
            cells += [table.format_cell(row, peer), str(results.compute_speedup(row, [peer]) or "")]
        lines.append(cells)
    peer_headers = [title for peer in table.peers for title in (peer, SPEEDUP_HEADER)]
    return _format_markdown(["Page", OARLOCK, *peer_headers], lines)


def format_tuned_table(rows):
    table, lines = ReportTable("tuned", "", tuned.PEERS), []
    for model, row in rows.items():
        agreement = ""
        if evidence := row.get("evidence"):
            decision_count = evidence["decisions"]
            agreement = f"{evidence['kept'] / decision_count:.2%} of {decision_count:,} ({evidence['task']})"
        lines.append([*table.format_row(model, row), row.get("choice", "float32 (no lower one accepted)"), agreement])
    return _format_markdown(["Model", "Input", *table.products, SPEEDUP_HEADER, "Precision", "Decisions kept"], lines)


def _format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _format_markdown(header, lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def _render_chart(tables):
    """A bar for each model and table: the mean speedup over its shapes, on a logarithmic axis with its origin at 1."""
    colours = {"grpc-latency": "#0072b2", "grpc-throughput": "#56b4e9", "paddle": "#e69f00", "engines": "#009e73"}
    speedups = {key: TABLES[key].compute_speedups(tables) for key in colours}
    measured_names = {row_key.partition("/")[0] for rows in speedups.values() for row_key in rows}
    names = [workload.name for workload in SUITE if workload.name in measured_names]
    origin_x, doubling_width, top, row_height = 260, 100, 70, 50
    bottom = top + row_height * len(names)
    elements = [f'<rect width="820" height="{bottom + 10}" fill="white"/>']
    for power in range(-1, 6):
        x = origin_x + power * doubling_width
        elements.append(f'<path d="M{x} {top - 4}V{bottom}" stroke="{"#ddd" if power else "black"}"/>')
        elements.append(f'<text x="{x}" y="{top - 10}" text-anchor="middle">{2.0**power:g}x</text>')
    for row_index, name in enumerate(names):
        elements.append(f'<text x="10" y="{top + row_height * row_index + 24}">{name}</text>')
    for series_index, (key, colour) in enumerate(colours.items()):
        x, y = 160 + 280 * (series_index // 2), 8 + 17 * (series_index % 2)
        elements.append(f'<rect x="{x}" y="{y}" width="10" height="10" fill="{colour}"/>')
        elements.append(f'<text x="{x + 15}" y="{y + 9}">{TABLES[key].title}</text>')
        for row_index, name in enumerate(names):
            if values := [value for row_key, value in speedups[key].items() if row_key.startswith(f"{name}/")]:
                mean = statistics.geometric_mean(values)
                end_x = origin_x + doubling_width * min(max(math.log2(mean), -1), 5)
                y = top + row_height * row_index + 10 * series_index
                elements.append(f'<path d="M{origin_x} {y + 5}H{end_x:.0f}" stroke="{colour}" stroke-width="9"/>')
                elements.append(f'<text x="{max(end_x, origin_x) + 4:.0f}" y="{y + 8}" font-size="9">{mean:.2f}</text>')
    attributes = f'viewBox="0 0 820 {bottom + 10}" width="820" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>', *elements, "</svg>\n"])
