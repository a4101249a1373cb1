"""Gamma functions of a count and a shared parameter, computed once for each distinct count."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from pmmle.graph.predictors.design import RowDensity, numbered
from pmmle.graph.predictors.expression import Expression, apply

# A table has no more entries than this, nor than this share of the rows.
_MOST_ENTRIES, _SHARE = 4000, 0.25


def tabulated(rows: RowDensity) -> RowDensity:
    """Put tables and their rows' places in them into the function, where that spares work."""
    columns, tables = dict(rows.columns), dict(rows.tables)
    shared = {n for n, p in rows.predictors.items() if p.fixed.is_shared and not p.loadings}

    @cache
    def levels(name: Expression) -> float:
        values = rows.columns[name]
        is_count = values.min() >= 0 and (values == np.floor(values)).all()
        return values.max() + 1.0 if is_count else np.inf

    @cache
    def table(names: tuple[Expression, ...]) -> tuple[dict[Expression, Expression], Expression]:
        shape = [int(levels(name)) for name in names]
        places = np.ravel_multi_index([rows.columns[name].astype(int) for name in names], shape)
        entries = np.indices(shape, dtype=float).reshape(len(shape), -1)
        own = {
            name: numbered("table", tables, each) for name, each in zip(names, entries, strict=True)
        }
        return own, numbered("column", columns, places)

    @cache
    def rewritten(expression: Expression) -> Expression:
        names = tuple(name for name in rows.columns if name in expression.leaves)
        is_costly = (
            expression.name == "GammaLn" and names and expression.leaves <= {*shared, *names}
        )
        if is_costly and math.prod(map(levels, names)) <= min(_MOST_ENTRIES, _SHARE * rows.count):
            own, places = table(names)
            return apply("Take", _renamed(expression, own), places)
        return (
            apply(expression.name, *map(rewritten, expression.inputs))
            if expression.inputs
            else expression
        )

    return replace(rows, function=rewritten(rows.function), columns=columns, tables=tables)


def _renamed(expression: Expression, names: dict[Expression, Expression]) -> Expression:
    inputs = [_renamed(each, names) for each in expression.inputs]
    return apply(expression.name, *inputs) if inputs else names.get(expression, expression)
