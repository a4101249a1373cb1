"""Cutting a row's expression in two: its linear predictors, and the function of these."""

from collections import Counter
from functools import cache

import numpy as np

from pmmle.core.arrays import Array
from pmmle.graph.predictors.design import Predictor, Product, RowDensity, numbered
from pmmle.graph.predictors.expression import Expression, NoStructureError, apply, in_order

# Second derivatives grow as the square of this.
MOST_PREDICTORS = 30
# A longer sum of effects that all rows share, as a zero sum is, stays a predictor by itself.
_MOST_SHARED = 8

type Sum = list[Product]


def split(count: int, density: Expression, leaves: dict[Expression, Product]) -> RowDensity:
    """Make each predictor as large as it can be, unless that would compute a part of it twice."""
    sums = _sums(density, leaves)
    columns: dict[Expression, Array] = {}
    predictors: dict[Expression, Predictor] = {}

    @cache
    def cut(expression: Expression) -> Expression:
        products = sums.get(expression, [])
        factors = sum(p.has_coefficient + (p.effect is not None) for p in products)
        if expression in leaves and not factors:
            return numbered("column", columns, products[0].weight)
        if products and not factors and expression.inputs:
            return numbered("column", columns, np.broadcast_to(_value(products), count))
        if expression in leaves or factors > 1:
            if len(predictors) == MOST_PREDICTORS:
                raise NoStructureError
            return numbered("predictor", predictors, Predictor.of(products, count))
        return (
            apply(expression.name, *map(cut, expression.inputs))
            if expression.inputs
            else expression
        )

    return RowDensity(count, cut(density), columns, predictors, {})


def _sums(density: Expression, leaves: dict[Expression, Product]) -> dict[Expression, Sum]:
    """Write out each part of `density` that is linear."""
    steps = in_order([density])
    uses = Counter(each for step in steps for each in step.inputs)
    sums: dict[Expression, Sum] = {}

    def is_at_hand(each: Expression) -> bool:
        is_cheap = each in sums and not each.inputs and sums[each][0].matrix is None
        return is_cheap or (each in sums and (uses[each] == 1 or _is_known(sums[each])))

    for step in steps:
        if not step.inputs:
            sums[step] = [leaves.get(step) or Product(step.key)]
        elif all(map(is_at_hand, step.inputs)) and (
            products := _combined(step.name, [sums[each] for each in step.inputs])
        ):
            sums[step] = products
    return sums


def _combined(name: str, inputs: list[Sum]) -> Sum | None:
    first, last = inputs[0], inputs[-1]
    if name == "Indicator" and _is_known(first):
        return [Product((_value(first) != 0) * 1.0)]
    if name == "Neg":
        return _scaled(first, -1.0)
    if name in ("Add", "Sub", "Switch"):
        is_shared = [all(product.is_shared for product in each) for each in inputs]
        lengths = (len(each) for each, shared in zip(inputs, is_shared, strict=True) if shared)
        if not all(is_shared) and max(lengths, default=0) > _MOST_SHARED and _has_effects(inputs):
            return None
    if name == "Add":
        return [product for each in inputs for product in each]
    if name == "Sub":
        return first + _scaled(last, -1.0)
    if name == "TrueDiv" and _is_known(last):
        return _scaled(first, np.divide(1.0, _value(last)))
    if name == "Switch" and _is_known(first) and _is_finite(inputs[1] + last):
        test = _value(first) != 0
        return _scaled(inputs[1], test * 1.0) + _scaled(last, 1.0 - test)
    if name == "Mul":
        return _multiplied(first, last) or _multiplied(last, first)
    return None


def _multiplied(factor: Sum, other: Sum) -> Sum | None:
    if _is_known(factor):
        return _scaled(other, _value(factor))
    is_loading = all(each.effect is None and each.matrix is None for each in factor)
    if not is_loading or any(p.has_coefficient for p in other) or min(len(factor), len(other)) > 2:
        return None
    return [Product(a.weight * b.weight, a.coefficient, b.effect) for a in factor for b in other]


def _scaled(products: Sum, factor: Array | float) -> Sum:
    return [product._replace(weight=product.weight * factor) for product in products]


def _is_known(products: Sum) -> bool:
    return not any(each.has_coefficient or each.effect is not None for each in products)


def _is_finite(products: Sum) -> bool:
    """Say whether a weight of 0 would remove the products. A lone coefficient may be infinite."""
    return all(
        np.isfinite(each.weight).all() and (each.effect is not None or not each.has_coefficient)
        for each in products
    )


def _has_effects(inputs: list[Sum]) -> bool:
    return any(product.effect is not None for each in inputs for product in each)


def _value(products: Sum) -> Array:
    return np.asarray(sum(product.weight for product in products[1:]) + products[0].weight, float)
