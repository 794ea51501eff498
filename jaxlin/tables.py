"""A table that prints in a terminal and in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np


class Table(dict[str, Any]):
    """A dict of columns, led by the rows' `"name"`, so that `pandas.DataFrame(table)` takes it."""

    def __init__(
        self, title: str, names: Sequence[str], columns: dict[str, Any], notes: Sequence[str] = ()
    ) -> None:
        super().__init__({"name": list(names), **columns})
        self.title, self.names, self.columns, self.notes = title, names, columns, notes

    def _cells(self) -> list[list[str]]:
        def show(value: Any) -> str:
            if isinstance(value, int | np.integer):
                return str(value)
            return value if isinstance(value, str) else "-" if value != value else f"{value:.5g}"

        rows = zip(self.names, *self.columns.values(), strict=True)
        return [["", *self.columns], *([show(value) for value in row] for row in rows)]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        aligned = (
            [a.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)]
            for a, *rest in cells
        )
        lines = ["  ".join(row).rstrip() for row in aligned]
        return "\n".join([self.title, *lines, *self.notes])

    def _repr_html_(self) -> str:
        def wrapped(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

        header, *rows = self._cells()
        body = "".join(f"<tr>{wrapped('th', row[:1])}{wrapped('td', row[1:])}</tr>" for row in rows)
        return (
            f"<table>{wrapped('caption', [self.title])}"
            f"<thead><tr>{wrapped('th', header)}</tr></thead>"
            f"<tbody>{body}</tbody></table>{wrapped('p', self.notes)}"
        )
