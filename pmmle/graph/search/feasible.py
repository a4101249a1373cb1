"""A first point at which the data are possible, or the reason why there is none."""

from __future__ import annotations

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import FitError, InputError
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.optimise.steps import visit

_MAGNITUDES = [*(0.5 * 3.0 ** np.arange(28)), *(0.1 ** np.arange(1, 10))]


def feasible_start(likelihood: ModelLikelihood, x: Array, rng: np.random.Generator) -> Array:
    """Return `x`, or else some point at which the data are possible.

    They must be so around it too. A gamma density at 0 is finite only for a shape of exactly 1.
    """
    nearby = x + np.random.default_rng(0).uniform(1e-9, 2e-9, len(x)) * (1 + np.abs(x))
    if min(visit(likelihood, point).value for point in (x, nearby)) > -np.inf:
        return x
    _refuse_missing_predictors(likelihood)
    blocks, bounded = likelihood.program.parameters.blocks.values(), likelihood.space.bounded
    for magnitude in _MAGNITUDES if len(x) else []:
        candidates = []
        for attempt in range(24):
            step = rng.normal(size=len(x)) * (attempt % 3 == 0)
            for block in blocks:
                step[block] += rng.choice([-1.0, 0.0, 1.0]) * rng.uniform(0.5, 1)
            reach = np.where(bounded, 2 * np.log1p(magnitude), magnitude)
            candidates.append(visit(likelihood, nearby + reach * step))
        if (best := max(candidates, key=lambda point: point.value)).value > -np.inf:
            return best.x
    raise _why_impossible(likelihood, nearby)


def _refuse_missing_predictors(likelihood: ModelLikelihood) -> None:
    for name, term in likelihood.density.terms.items():
        for array in likelihood.density.predictors([term]):
            if len(gaps := np.argwhere(np.isnan(array.squeeze()))):
                raise InputError(
                    f"A predictor of {name!r} is NaN at {gaps[0].tolist()}. Drop the rows with "
                    "missing predictors, or give that predictor a distribution with observed=."
                )


def _why_impossible(likelihood: ModelLikelihood, x: Array) -> Exception:
    """Name the first row that is impossible at the start."""
    program = likelihood.program
    density, counted = likelihood.density, program.roles.observed + program.roles.potentials
    terms = density.at(
        [density.terms[v.name] for v in counted], program.start | likelihood.natural(x)
    )
    for variable, term in zip(counted, terms, strict=True):
        if np.isfinite(term).all():
            continue
        row = tuple(int(i) for i in np.argwhere(~np.isfinite(term))[0]) if np.ndim(term) else ()
        where = f"{variable.name}{list(row) if row else ''}"
        if variable.name not in likelihood.observed:
            return FitError(
                f"The potential {where} is {term[row]} at the start, and no parameter values were "
                "found that make the likelihood finite. Check it, or give initvals= that it allows."
            )
        value = likelihood.observed[variable.name][row]
        return InputError(
            f"The observed value {where} = {value} is impossible, or has infinite density, at "
            "every parameter value tried. Check that it lies inside the distribution's support and "
            "that this row's predictors are finite; if so, give initvals= (or other fixed= values)."
        )
    return FitError("No start was found at which the likelihood is finite. Give initvals=.")
