"""Shows the core's results as text, as HTML and as tables."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas


def members(record: object) -> dict[str, Any]:
    """Its properties, with those of its base first."""
    return {
        name: getattr(record, name)
        for kind in reversed(type(record).__mro__)
        for name, member in vars(kind).items()
        if isinstance(member, property)
    }


def is_record(value: object) -> bool:
    return type(value).__module__ == "opscope._core"


def describe(record: object) -> str:
    shown = (
        f"{name}=[{len(value)} items]"
        if isinstance(value, list) and len(value) > 8
        else f"{name}={value!r}"
        for name, value in members(record).items()
    )
    return f"{type(record).__name__}({', '.join(shown)})"


def cells(record: object, prefix: str = "") -> dict[str, Any]:
    """A row of plain values, with a column such as "error.max_abs" for what is nested."""
    row: dict[str, Any] = {}
    for name, value in members(record).items():
        if is_record(value):
            row |= cells(value, f"{prefix}{name}.")
        elif name == "metrics":
            row |= {f"{prefix}{name}.{key}": amount for key, amount in value.items()}
        elif isinstance(value, list):
            row[prefix + name] = [cells(each) if is_record(each) else each for each in value]
        elif value is not None:
            row[prefix + name] = value
    return row


def frame(report: object, rows: str) -> pandas.DataFrame:
    import pandas

    return pandas.DataFrame(
        [cells(row) if is_record(row) else {rows: row} for row in getattr(report, rows)]
    )


def as_html(report: Any) -> str:
    """A page goes in a frame of its own, away from the notebook's styles and scripts."""
    if not hasattr(report, "to_html"):
        return f"<pre>{html.escape(report.to_table(max_rows=60))}</pre>"
    return (
        '<iframe sandbox="allow-scripts" style="width: 100%; height: 640px; border: 0" '
        f'srcdoc="{html.escape(report.to_html())}"></iframe>'
    )
