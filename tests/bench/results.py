"""Figures, and their forms as a table and as JSON."""

import json
import os
import platform
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import psutil

from .options import Options

Figures = dict[str, float]
"""By a name that ends in its unit, such as `wall_s`."""


@dataclass(frozen=True)
class Row:
    backend: str
    label: str
    figures: Figures
    runs: Sequence[Figures] = field(default=())
    is_ratio: bool = False


def median(backend: str, label: str, runs: Sequence[Figures]) -> Row:
    return Row(backend, label, {name: statistics.median(run[name] for run in runs) for name in runs[0]}, runs)


def ratio(above: Row, below: Row) -> Row:
    figures = {
        name: value / below.figures[name] for name, value in above.figures.items() if below.figures.get(name)
    }
    return Row(above.backend, f"{above.label} / {below.label}", figures, is_ratio=True)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def as_table(case: str, rows: Sequence[Row]) -> str:
    """Markdown."""
    if not rows:
        return f"{case}: applies to none of the chosen backends\n"
    names = list(dict.fromkeys(name for row in rows for name in row.figures))
    lines = [[case, "", *names]]
    for row in rows:
        cells = (
            number(row.figures[name]) + "x" * row.is_ratio if name in row.figures else "" for name in names
        )
        lines.append([row.backend, row.label, *cells])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def as_json(options: Options, results: dict[str, list[Row]]) -> str:
    machine = {
        "architecture": platform.machine(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
    }
    cases = {name: [asdict(row) for row in rows] for name, rows in results.items()}
    return json.dumps({"machine": machine, "options": asdict(options), "cases": cases}, indent=2, default=str)
