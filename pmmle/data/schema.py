"""What a family expects of each column, and what it found there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing, warn
from pmmle.core.labels import composed, one_spelling, spelled_as
from pmmle.data.tables import Table

type Levels = Mapping[int, tuple[Hashable, ...]]


@dataclass(frozen=True)
class Support:
    """The values that a family accepts. `rule` says so in words, with the remedy.

    Attributes
    ----------
    high : float or array
        One limit, or one for each column.
    gaps : str, optional
        Why a row may not be partly missing, if it may not.
    """

    rule: str = "the values must be finite. Use NaN for a missing value."
    low: float = -np.inf
    high: Any = np.inf
    integer: bool = False
    labels: bool = False
    gaps: str | None = None


class Claim(NamedTuple):
    """The positions of some columns, and the support that holds for them."""

    columns: Array
    support: Support


@dataclass(frozen=True)
class Schema:
    """The columns of a fit. New rows are matched against it.

    Attributes
    ----------
    named, flat : bool
        Whether the columns had names, and whether there was no column axis.
    levels : mapping
        The labels of each label column, by its position.
    source : sequence
        The names of all columns in the table, those left out included.
    """

    names: Sequence[Hashable]
    claims: tuple[Claim, ...]
    named: bool
    flat: bool
    source: Sequence[Hashable]
    levels: Levels = field(default_factory=dict)

    @property
    def label_columns(self) -> list[int]:
        return [int(j) for claim in self.claims if claim.support.labels for j in claim.columns]

    def support_of(self, column: int) -> Support:
        """Return the values that one column may hold."""
        [(columns, support)] = (claim for claim in self.claims if column in claim.columns)
        return replace(
            support, high=np.broadcast_to(support.high, len(columns))[columns == column].item()
        )

    def select(self, columns: Array, flat: bool) -> Schema:
        """Return the schema of some of the columns, for one part of a family."""
        names = [self.names[j] for j in columns]
        levels = {new: self.levels[j] for new, j in enumerate(columns) if j in self.levels}
        return Schema(names, (), self.named, flat, names, levels)

    def widened(self, other: Schema) -> Schema:
        """Return this schema with the levels that `other` adds."""
        return self.with_levels(
            {
                j: merge_levels(one_spelling([own, other.levels[j]]))
                for j, own in self.levels.items()
            }
        )

    def with_levels(self, levels: Levels) -> Schema:
        """Return this schema with these levels, each spelled alike in all columns."""
        return replace(
            self, levels=dict(zip(levels, one_spelling([*levels.values()]), strict=True))
        )

    def locate(self, table: Table) -> Sequence[int]:
        """Find each column in a table: by name if both sides have names, else by position."""
        by_name = self.named and table.named and not (self.flat and len(table.names) == 1)
        if not by_name and len(table.names) == len(self.names):
            return range(len(self.names))
        if not by_name and len(table.names) != len(self.source):
            hint = " Write a single row as [[...]], or table.iloc[[0]]." if table.flat else ""
            raise InputError(
                f"The fit has {len(self.names)} columns ({listing(self.names)}), but these rows "
                f"have {len(table.names)}.{hint}"
            )
        names = spelled_as(table.names if by_name else self.source, self.names)
        positions = {name: j for j, name in enumerate(names)}
        if table.flat and len(self.names) > 1:
            raise InputError(
                f"The fit has {len(self.names)} columns ({listing(self.names)}), but got a single "
                "sequence. Write one row of a data frame as table.iloc[[0]]."
            )
        if absent := [repr(name) for name in self.names if name not in positions]:
            raise InputError(
                f"These rows lack the column {listing(absent)}, which the fit needs. They have "
                f"{listing(map(repr, table.names))}. Fill a column with NaN if it is unknown."
            )
        return [positions[name] for name in self.names]


def sort_levels(labels: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """Order labels of any types: numbers by value, and then the rest as text."""
    return tuple(
        sorted(labels, key=lambda x: (0, x, "") if isinstance(x, Real) else (1, 0, str(x)))
    )


def merge_levels(groups: Iterable[Sequence[Hashable]]) -> tuple[Hashable, ...]:
    """Unite lists of levels, in their own order if one of them holds all, or else sorted."""
    lists = list(groups)
    union, longest = set().union(*lists), max(lists, key=len)
    return tuple(longest) if len(longest) == len(union) else sort_levels(union)


def spelling(label: Hashable) -> str:
    """Return what is left of a label without its type, case and spaces."""
    return "".join(str(composed(label)).split()).casefold()


def warn_of_lookalikes(schema: Schema) -> None:
    """Warn of labels that differ only in case, spaces or type, which are probably one label."""
    found = []
    for position, levels in schema.levels.items():
        spellings = defaultdict(list)
        for label in levels:
            spellings[spelling(label)].append(repr(label))
        place = "" if schema.flat and not schema.named else f" in column {schema.names[position]!r}"
        found += [" and ".join(alike) + place for alike in spellings.values() if len(alike) > 1]
    if found:
        warn(
            f"Some labels differ only in case, spaces or type: {listing(found)}. They were fitted "
            "as different levels. If they are one, tidy them, with .str.strip().str.lower() say."
        )
