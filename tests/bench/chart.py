"""The throughput case as an SVG: a panel for each figure, a group of bars for each backend."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from .results import Row, number

PANELS = {"wall_s": "Wall time", "own_cpu_s": "Own CPU", "server_cpu_s": "Database CPU"}
COLOURS = {"reference": "#9aa3ad", "replay": "#1f6feb", "floor": "#2da44e"}
BAR, ROW, GAP, TOP = 14, 19, 14, 40
LABELS_WIDTH, PANEL_WIDTH, LONGEST_BAR = 170, 220, 160


def chart(rows: Sequence[Row]) -> str:
    shapes = [_text(_left(panel), 24, title, bold=True) for panel, title in enumerate(PANELS.values())]
    y = TOP
    for _, group in groupby((row for row in rows if not row.is_ratio), lambda row: row.backend):
        rivals = list(group)
        shapes += _bars(rivals, y)
        y += ROW * len(rivals) + GAP
    shapes.append(_text(10, y + 10, "Seconds; shorter is better. Each group of bars has its own scale."))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_left(len(PANELS))}" height="{y + 22}"'
            ' font-family="sans-serif" font-size="12" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bars(rivals: Sequence[Row], top: int) -> Iterator[str]:
    yield _text(10, top + BAR - 3, rivals[0].backend, bold=True)
    for place, row in enumerate(rivals):
        y = top + place * ROW
        yield _text(100, y + BAR - 3, row.label)
        for panel, name in enumerate(PANELS):
            if value := row.figures.get(name):
                x = _left(panel)
                width = max(
                    1, round(LONGEST_BAR * value / max(other.figures.get(name, 0) for other in rivals))
                )
                yield f'<rect x="{x}" y="{y}" width="{width}" height="{BAR}" fill="{COLOURS[row.label]}"/>'
                yield _text(x + width + 5, y + BAR - 3, number(value))


def _left(panel: int) -> int:
    return LABELS_WIDTH + panel * PANEL_WIDTH


def _text(x: int, y: int, text: str, bold: bool = False) -> str:
    return f'<text x="{x}" y="{y}" font-weight="{"bold" if bold else "normal"}">{text}</text>'
