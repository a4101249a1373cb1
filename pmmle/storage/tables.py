"""The costly tables of a fit, which it neither computes twice nor loses on saving."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pmmle.core.arrays import Array

MOST_CELLS = 4_000_000


class Kept(NamedTuple):
    """One table: the call that made it, the labels of its rows, and its numbers."""

    call: str
    labels: list[str]
    values: Array


@dataclass(frozen=True)
class Tables:
    """Tables by call. A call for some of a table's labels is answered from that table."""

    kept: list[Kept] = field(default_factory=list)

    def get(
        self, call: str, labels: Sequence[str], compute: Callable[[], Array], square: bool = False
    ) -> Array:
        """Return a copy of the table, computed if need be. `square` labels the columns too."""
        for table in (table for table in self.kept if table.call == call):
            if table.labels == list(labels):
                return table.values.copy()
            position = {label: row for row, label in enumerate(table.labels)}
            if len(position) == len(table.labels) and position.keys() >= set(labels):
                rows = np.array([position[label] for label in labels], dtype=int)
                return table.values[np.ix_(rows, rows) if square else rows]
        values = np.asarray(compute())
        if values.size <= MOST_CELLS:
            self.kept.append(Kept(call, list(labels), values.copy()))
        return values
