"""What theory says of a family's fit, without a Hessian: verdicts, dimension, measures of fit."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import listing
from pmmle.core.verdict import BOUNDARY, FIXED, OK, STATUS_DTYPE, UNBOUNDED, UNIDENTIFIED, Verdict
from pmmle.data import Block, Data, Rows
from pmmle.families.base.density import Scorer
from pmmle.families.base.domains import Covariance
from pmmle.families.kernels.cholesky import dependent_columns
from pmmle.mixtures.bound import BoundFamily, share_out
from pmmle.mixtures.em.step import EM, expect

# Statuses are held as positions in this list, as text takes 48 bytes for each element.
_STATUSES = np.array([FIXED, OK, BOUNDARY, UNBOUNDED, UNIDENTIFIED], dtype=STATUS_DTYPE)
_FIXED, _OK, _BOUNDARY, _UNBOUNDED, _UNIDENTIFIED = np.arange(5, dtype=np.int8)


@quietly
def closed_verdict(bound: BoundFamily, params: Values, stats: Any) -> Verdict:
    """Return the verdict on a closed form, from the formulas for its standard errors."""
    errors = {"w": np.full(1, np.nan)} | bound.density.standard_errors(stats, params)
    codes = _edge_codes(bound, params)
    for each in bound.free:
        # A mean has no standard error where its spread is 0.
        codes[each.name][(codes[each.name] == _OK) & ~(errors[each.name] > 0)] = _UNBOUNDED
    return _verdict(bound, codes, errors)


def edge_verdict(bound: BoundFamily, params: Values, errors: Values, converged: bool) -> Verdict:
    """Return the verdict on a point where only the edges need attention."""
    verdict = _verdict(bound, _edge_codes(bound, params), errors)
    return verdict if converged else verdict.stopped_short()


def _edge_codes(bound: BoundFamily, params: Values) -> Values:
    codes = {}
    for each in bound.weights, *bound.density.parameters:
        edge = _BOUNDARY if each.domain.attainable else _UNBOUNDED
        marks = np.where(each.domain.on_edge(params[each.name]), edge, _OK)
        free = each.known is None and (each is not bound.weights or bound.n_components > 1)
        codes[each.name] = marks if free else np.full_like(marks, _FIXED)
    return codes


def void_verdict(bound: BoundFamily, params: Values, collapsed: bool) -> Verdict:
    """Return the verdict where no estimate stands.

    Either EM ran to an infinite likelihood, or a component is spare. That one could split any other
    in any proportion, or lie anywhere with no weight.
    """
    codes = {name: np.full(value.shape, _FIXED) for name, value in params.items()}
    for name in ["w"] * (bound.n_components > 1) + [each.name for each in bound.free]:
        codes[name][:] = _UNBOUNDED if collapsed else _UNIDENTIFIED
    return _verdict(bound, codes, {name: np.zeros(value.shape) for name, value in params.items()})


def _verdict(bound: BoundFamily, codes: Values, errors: Values) -> Verdict:
    public, errors = bound.publish(codes, _FIXED), bound.publish(errors)
    status = {name: np.asarray(_STATUSES[marks], STATUS_DTYPE) for name, marks in public.items()}
    se = {name: np.where(marks == _OK, errors[name], np.nan) for name, marks in public.items()}
    return Verdict(status, se, not any((marks == _UNBOUNDED).any() for marks in public.values()))


def constants(bound: BoundFamily) -> Values:
    """Mask the elements that are known, or are 0 by the family's form."""
    count = bound.n_components
    masks = {"w": np.full(count, count == 1)}
    for each in bound.density.parameters:
        masks[each.name] = np.full((count, *each.domain.shape), each.known is not None)
    return bound.publish(masks, True)


def collapse_causes(bound: BoundFamily, params: Values, n_obs: float) -> list[str]:
    """Say which components and columns make the likelihood infinite."""
    causes = []
    for each in bound.free:
        flat = each.domain.on_edge(params[each.name]).reshape(bound.n_components, -1)
        for k in np.flatnonzero(flat.any(axis=1) & (not each.domain.attainable))[:3]:
            names = next(iter(each.coords.values()), ())
            if isinstance(each.domain, Covariance):
                bad, what = (
                    dependent_columns(params[each.name][k]),
                    "constant or linearly dependent",
                )
            else:
                bad, what = np.broadcast_to(flat[k], max(len(names), 1)), "constant"
            columns = listing(repr(name) for name, hit in zip(names, bad, strict=False) if hit)
            rows = f"{params['w'][k] * n_obs:.3g} rows"
            where = f"component {k}, of about {rows}" if bound.n_components > 1 else f"the {rows}"
            causes.append(
                f"In {where}, {f'the columns {columns}' if columns else 'the values'} are {what}."
            )
    if causes and bound.n_components > 1:
        causes.append(
            "No start found a proper maximum. Use fewer components, or share the spread between "
            "them, as in shared=['sigma'] or shared=['cov']."
        )
    return causes


def dimension(bound: BoundFamily, sample: Rows, data: Data) -> int | None:
    """Return the number of parameters at a generic point, where theory gives it."""
    block = sample.block()
    if block.seen is None or block.seen.all(axis=1).any():
        return bound.dimension if _is_identified(bound, block) else None
    if bound.density.discrete:
        return None
    if not bound.density.fills_gaps:
        return bound.dimension
    # Two columns that no row holds together have no covariance to learn.
    together, lost = data.reduce(_seen_together), 0
    position = {name: j for j, name in enumerate(bound.schema.names)}
    for each in bound.free:
        if isinstance(each.domain, Covariance):
            own = [position[name] for name in next(iter(each.coords.values()))]
            apart = int((together[np.ix_(own, own)] == 0).sum()) // 2
            lost += apart * len(bound.places[each.name])
    return bound.dimension - lost


def _seen_together(block: Block) -> Array:
    seen = np.ones(block.values.shape) if block.seen is None else block.seen
    return np.asarray(seen.T @ seen)


def _is_identified(bound: BoundFamily, block: Block) -> bool:
    """Say whether theory shows that complete rows identify all parameters, at a generic point.

    For discrete pieces that is Kruskal's condition. False means only that it does not show it.
    """
    count = bound.n_components
    if count == 1:
        return True
    varying = {each.name for each in bound.free} - bound.shared
    states = bound.density.states(block, count, varying)
    if np.inf in states:
        return True
    groups = [1.0, 1.0, 1.0]
    for size in sorted(states, reverse=True)[:200]:
        groups[int(np.argmin(groups))] *= size
    return sum(min(count, size) for size in groups) >= 2 * count + 2


def is_single_draw(bound: BoundFamily, sample: Rows) -> bool:
    """Say whether each row is one roll of a die, so that any mixture is just another die."""
    every = {each.name for each in bound.density.parameters}
    states = bound.density.states(sample.block(), bound.n_components, every)
    return len(states) == 1 and states[0] < np.inf


@quietly
def has_spare_component(bound: BoundFamily, params: Values, data: Data) -> bool:
    """Say whether fewer components fit as well: one has no weight, or two coincide."""
    if bound.n_components == 1 or params["w"].min() * data.n_obs < 1e-7:
        return bound.n_components > 1
    space = EM(bound)
    roots, units = space.roots(params, 0.0), space.units(params)
    gaps = [np.abs((roots[:k] - roots[k]) / units[k])[:, 1:].max(1) for k in range(1, len(roots))]
    first = 1 + int(np.argmin([gap.min() for gap in gaps]))
    if gaps[first - 1].min() > 0.1:
        return False
    pair = [first, int(gaps[first - 1].argmin())]
    roots[pair, 1:] = np.average(roots[pair, 1:], axis=0, weights=params["w"][pair])
    apart, merged = (
        expect(bound.density, data, at).loglik for at in (params, space.params(roots, 0.0))
    )
    return bool(apart - merged < 1e-6)


@quietly
def spike_cautions(bound: BoundFamily, params: Values, n_obs: float) -> list[str]:
    """Name the components that rest on a few rows and are far thinner than the others."""
    counts = params["w"] * n_obs
    if bound.n_components == 1 or counts.min() >= bound.density.few_rows:
        return []
    return [
        f"Component {k} rests on about {counts[k]:.2g} rows and is far thinner than the others. "
        "Chance alone makes such peaks, and they flatter AIC and BIC. Unless those rows are a "
        "group that you know, use fewer components or share the spread, as in shared=['cov']."
        for k in np.flatnonzero(bound.density.spikes(params, counts))[:1]
    ]


@quietly
def entropy(bound: BoundFamily, params: Values, data: Data) -> float:
    """Return the entropy of the hidden labels, summed over rows."""
    job = partial(_block_entropy, bound.density.scorer(params), params["w"])
    return data.reduce(job, bound.n_components, bound.density.least_rows)


@quietly
def _block_entropy(scorer: Scorer, w: Array, block: Block) -> float:
    shares = scorer(block)
    share_out(shares, w, np.ones(len(block)))
    return float(-(shares * np.log(np.maximum(shares, 1e-300))).sum(axis=0) @ block.weights)


def table_fit(
    bound: BoundFamily, params: Values, patterns: Rows, n_params: int
) -> dict[str, float]:
    """Compare the counts of the distinct rows with those expected. Unseen patterns cost nothing."""
    assert patterns.weights is not None
    seen, n_obs = patterns.weights, patterns.n_obs
    log_ratio = np.log(seen / n_obs) - bound.row_densities(params, patterns)
    cells = math.prod(bound.density.outcomes() or ())
    with np.errstate(over="ignore"):
        return {
            "g2": max(2 * float(seen @ log_ratio), 0.0),
            "chi2": max(float(seen @ np.exp(log_ratio)) - n_obs, 0.0),
            "df_resid": cells - 1 - n_params if cells < 1e300 else np.inf,
        }
