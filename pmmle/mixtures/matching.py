"""Numbering the components of a mixture as those of another are numbered."""

import numpy as np

from pmmle.core.arrays import Array, flat_stack


def best_order(features: Array, target: Array, units: Array) -> Array:
    """Return, for each component of `target`, the one of `features` that takes its place.

    Both are components × features, and `features` may be a stack of such. Distances are in `units`.
    A feature that is NaN in the target, or has no unit, does not count.
    """
    from scipy.optimize import linear_sum_assignment

    counted = np.isfinite(target) & (units > 0) & np.isfinite(units)
    # Differences from the middle keep their digits, whatever the offset.
    centre = np.where(counted, target, 0).sum(axis=0) / np.maximum(counted.sum(axis=0), 1)
    precision = np.where(counted, np.where(counted, units, 1.0) ** -2.0, 0.0)
    own = np.nan_to_num(features - centre).clip(-1e100, 1e100).mT
    costs = precision @ own**2 - 2 * (precision * np.where(counted, target - centre, 0)) @ own
    orders = [linear_sum_assignment(table)[1] for table in flat_stack(np.nan_to_num(costs), 2)]
    return np.reshape(orders, costs.shape[:-1])
