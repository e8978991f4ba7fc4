"""A minimal SVG writer, so that the diagrams need no external program or library."""

from xml.etree import ElementTree

TEXT_COLOUR, MUTED_COLOUR, GRID_COLOUR = "#1f2328", "#656d76", "#d0d7de"
# The Okabe-Ito palette, which is safe for colour blindness, darkened for legible text.
BLUE, ORANGE, GREEN, PINK, RED, SKY_BLUE = "#0062a3", "#b36b00", "#007f5c", "#b0508a", "#c43c00", "#2e8fb8"
_FONTS = "DejaVu Sans, Verdana, sans-serif"


class Drawing:
    def __init__(self) -> None:
        self._root = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": _FONTS})
        self.add_element("rect", width="100%", height="100%", fill="white")

    def add_element(self, tag: str, **attributes: object) -> ElementTree.Element:
        xml_attributes = {
            name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
            for name, value in attributes.items()
        }
        return ElementTree.SubElement(self._root, tag, xml_attributes)

    def add_text(
        self, x: float, y: float, text: str, *, size: int = 12, tooltip: str = "", **attributes: object
    ) -> None:
        element = self.add_element("text", x=x, y=y, font_size=size, **{"fill": TEXT_COLOUR, **attributes})
        element.text = _replace_control_characters(text)
        if tooltip:
            ElementTree.SubElement(element, "title").text = _replace_control_characters(tooltip)

    def add_path(self, path_data: str, stroke: str, width: float = 1.0) -> None:
        self.add_element("path", d=path_data, stroke=stroke, stroke_width=width, fill="none")

    def render_svg(self, width: float, height: float) -> str:
        self._root.attrib |= {"width": f"{width:.0f}", "height": f"{height:.0f}"}
        self._root.set("viewBox", f"0 0 {width:.0f} {height:.0f}")
        return ElementTree.tostring(self._root, encoding="unicode") + "\n"


def estimate_text_width(text: str, size: int = 12) -> float:
    """An overestimate, since the viewer chooses the font."""
    return len(text) * size * 0.58


def _replace_control_characters(text: str) -> str:
    """XML cannot represent control characters, and a model's variable names can contain them."""
    return "".join(char if char.isprintable() else "?" for char in text)
