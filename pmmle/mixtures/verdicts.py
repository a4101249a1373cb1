"""The verdict on a family's fit, where theory gives it without a Hessian."""

from dataclasses import replace
from itertools import islice

import numpy as np

from pmmle.core.arrays import Values, quietly
from pmmle.core.verdict import BOUNDARY, FIXED, OK, STATUS_DTYPE, UNBOUNDED, UNIDENTIFIED, Verdict
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.degeneracy import collapses, spike_caution, spikes
from pmmle.mixtures.em.step import Expectation

# Statuses are held as positions in this list, as text takes 48 bytes for each element.
_STATUSES = np.array([FIXED, OK, BOUNDARY, UNBOUNDED, UNIDENTIFIED], dtype=STATUS_DTYPE)
_FIXED, _OK, _BOUNDARY, _UNBOUNDED, _UNIDENTIFIED = np.arange(5, dtype=np.int8)


def edge_verdict(bound: BoundFamily, params: Values, errors: Values | None = None) -> Verdict:
    """Return the verdict on a maximum at which only the edges need attention.

    Where a spread has collapsed, no parameter of the columns that it belongs to has an estimate.
    A parameter without one of the public `errors` has no information: an edge took its effect away.
    """
    codes = {}
    for each in bound.weights, *bound.density.parameters:
        value = params[each.name]
        edge = np.where(np.isinf(value), _UNBOUNDED, _BOUNDARY) if each.domain.attainable else _OK
        codes[each.name] = np.where(
            each.domain.attainable and each.domain.on_edge(value), edge, np.full(value.shape, _OK)
        )
    found = list(collapses(bound.density, params))
    for collapse in found:
        by_column = not collapse.part.density.joint and len(collapse.blamed) == len(
            collapse.part.columns
        )
        for each in collapse.part.parameters:
            codes[each.name][:, collapse.blamed if by_column else slice(None)] = _UNBOUNDED
    blamed = {c.parameter.name: c.parameter.domain.on_edge(params[c.parameter.name]) for c in found}
    masks = (
        bound.publish(
            {name: blamed.get(name, np.zeros(v.shape, bool)) for name, v in params.items()}
        )
        if found
        else {}
    )
    verdict = _verdict(bound, codes, finite=not found)
    for name, se in (errors or {}).items():
        marks = verdict.status[name]
        if (blind := np.isnan(se)).any():
            verdict.status[name] = np.where(blind & (marks == OK), UNIDENTIFIED, marks)
    return replace(verdict, blamed=masks)


def void_verdict(bound: BoundFamily, params: Values, collapsed: bool) -> Verdict:
    """Return the verdict where no estimate stands.

    Either EM ran to an infinite likelihood, or a component is spare. That one could split any other
    in any proportion, or lie anywhere with no weight.
    """
    code = _UNBOUNDED if collapsed else _UNIDENTIFIED
    return _verdict(
        bound, {name: np.full(v.shape, code) for name, v in params.items()}, not collapsed
    )


def _verdict(bound: BoundFamily, codes: Values, finite: bool) -> Verdict:
    constants, status, converged = bound.constants(), {}, True
    for name, marks in bound.publish(codes).items():
        marks = np.where(constants[name], _FIXED, marks)
        converged &= not (marks == _UNBOUNDED).any()
        # Words that repeat along an axis take no memory there.
        few = marks
        for axis in range(marks.ndim):
            few = first if (few == (first := few.take([0], axis))).all() else few
        words = _STATUSES[few]
        status[name] = np.broadcast_to(np.asarray(words, STATUS_DTYPE), marks.shape)
    return Verdict(status, converged, finite_limit=finite and not converged)


@quietly
def formula_errors(bound: BoundFamily, params: Values, step: Expectation) -> Values | None:
    """Return the standard errors that hold if every row's component is known."""
    errors = bound.density.standard_errors(step.statistics, params, bound.shared)
    if errors is None:
        return None
    errors["w"] = np.sqrt(params["w"] * (1 - params["w"]) / step.counts.sum())
    return bound.publish(
        {name: np.broadcast_to(se, params[name].shape) for name, se in errors.items()}
    )


@quietly
def cautions(bound: BoundFamily, params: Values, n_obs: float) -> list[str]:
    """Say which columns make the likelihood infinite, which shapes are, and what is a spike."""
    causes, several = [], bound.n_components > 1
    for collapse in islice(collapses(bound.density, params), 3):
        rows = f"{params['w'][collapse.component] * n_obs:.3g} rows"
        where = f"component {collapse.component}, of about {rows}" if several else f"the {rows}"
        what = (
            f"columns {collapse.columns(bound.schema.names)}"
            if collapse.parameter.coords
            else "values"
        )
        causes.append(f"In {where}, the {what} are {collapse.flaw}.")
    if causes:
        remedy = (
            "No start found a proper maximum. Use fewer components, or share the spread between "
            "them, as in shared=['sigma'] or shared=['cov']."
        )
        return causes + [remedy] * several
    limits = {
        part.density.limit: None
        for part in bound.density.parts
        if any(each.known is None and np.isinf(params[each.name]).any() for each in part.parameters)
    }
    return [
        *limits,
        *spike_caution(spikes(bound.density, params, n_obs) * several, params["w"] * n_obs),
    ]
