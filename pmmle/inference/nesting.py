"""Whether a smaller model lies inside a larger one or on its edge, where chi-squared fails."""

import math

import numpy as np

from pmmle.inference.curvature import SATURATED
from pmmle.inference.estimate import Estimate
from pmmle.likelihood import FIXED, Likelihood, Values

# Models are probed along at most this many coordinates.
_MOST_PROBES = 100


def same_data(one: Likelihood, other: Likelihood) -> bool:
    """Compare the digests that two fingerprints both have."""
    ours, theirs = one.fingerprint().split("/"), other.fingerprint().split("/")
    if (len(ours) > 1) != (len(theirs) > 1):
        # A family codes its labels and folds its rows, so its digest is of no use beside a model's.
        mine, yours = one.checksum(), other.checksum()
        if mine is None or yours is None:
            return one.n_obs == other.n_obs
        return math.isclose(mine, yours, rel_tol=1e-6)
    return all(left == right for left, right in zip(ours, theirs, strict=False))


def is_regular(null: Estimate, full: Estimate) -> bool:
    """Say whether the likelihood ratio of the two has its textbook distribution."""
    if not full.likelihood.has_inside(null.likelihood):
        return False
    likelihood, theirs = full.likelihood, null.peak.params
    own = {v.name: full.peak.params[v.name] for v in likelihood.variables if v.role == "parameter"}
    shared = {n: theirs[n] for n in own if n in theirs and np.shape(theirs[n]) == np.shape(own[n])}
    if _loses_parameters(null, full, shared):
        return False
    if not likelihood.space.bounded.any():
        return True
    with np.errstate(all="ignore"):
        x = likelihood.coordinates(full.peak.params | shared)
        # Either the null fixes a value on an edge of the larger model...
        on_edge = likelihood.space.bounded & (np.abs(x) >= SATURATED)
        moved = likelihood.natural(np.where(on_edge, 0.0, x))
        for name, values in shared.items():
            held = (null.verdict.status[name] == FIXED) & (full.verdict.status[name] != FIXED)
            if on_edge.any() and (held & ~np.isclose(moved[name], values, rtol=1e-9, atol=0)).any():
                return False
        # ...or it is the limit as a parameter that only the larger one has runs to an end.
        before = likelihood.natural(x)
        for index in (
            np.flatnonzero(likelihood.space.bounded)[:_MOST_PROBES]
            if len(shared) < len(own)
            else []
        ):
            for end in min(x[index], 0) - 20, max(x[index], 0) + 12:
                far = np.where(np.arange(len(x)) == index, end, x)
                after = likelihood.natural(far)
                only_extra = all(
                    np.allclose(after[n], before[n], rtol=1e-9, atol=0) for n in shared
                )
                if only_extra and abs(likelihood.value(far) - null.peak.loglik) < 0.02:
                    return False
    return True


def _loses_parameters(null: Estimate, full: Estimate, shared: Values) -> bool:
    """Say whether some parameter means nothing under the null: a bump's place, at height 0."""
    likelihood, df = full.likelihood, full.n_params - null.n_params
    extra = [v.name for v in likelihood.variables if v.role == "parameter" and v.name not in shared]
    statuses = ((null.verdict.status[name], full.verdict.status[name]) for name in shared)
    held = sum(int(np.sum((small == FIXED) & (large != FIXED))) for small, large in statuses)
    if not extra:
        return df > held > 0
    with np.errstate(all="ignore"):
        # Does one value of 0 turn the larger model into the null, although they differ by more?
        for name in extra if df > held + 1 else ():
            point = full.peak.params | shared | {name: np.zeros_like(full.peak.params[name])}
            if point[name].size < df - held:
                x = likelihood.coordinates(point)
                if np.isfinite(x).all() and abs(likelihood.value(x) - null.peak.loglik) < 1e-6:
                    return True
    return False
