"""A fit as xarray objects, for users and for ArviZ."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmle.core.arguments import whole_number
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.results import Results, kept
from pmmle.core.variables import Labelled, Variable, point_estimates, renamed
from pmmle.core.verdict import OK, UNBOUNDED, UNIDENTIFIED
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import Simulating, WithRows

if TYPE_CHECKING:
    import xarray as xr


def labelled(pairs: Iterable[tuple[Variable, Array]], lead: tuple[str, ...] = ()) -> xr.Dataset:
    """Copy values into a dataset with their variables' dims and coords, after the dims `lead`."""
    import pandas as pd
    import xarray as xr

    arrays, coords = {}, dict[str, Any]()
    for variable, values in pairs:
        if taken := [dim for dim in lead if dim == variable.name or dim in variable.coords]:
            raise InputError(
                f"ArviZ keeps the name {taken[0]!r} for its own dim, and the model uses it for a "
                "variable or a dim. Rename that in the model."
            )
        arrays[variable.name] = ((*lead, *variable.coords), np.array(values))
        coords |= dict(zip(lead, map(range, np.shape(values)), strict=False)) | {**variable.coords}
    # An index keeps each label as it is, where an array would turn numbers beside text into text.
    indexes = {dim: pd.Index(labels, tupleize_cols=False) for dim, labels in coords.items()}
    return xr.Dataset(arrays, {dim: (dim, index.to_numpy()) for dim, index in indexes.items()})


def group_of(pairs: Iterable[tuple[Variable, Array]], lead: tuple[str, ...] = ()) -> xr.Dataset:
    """Label values as `labelled` does, under names that a tree can hold."""
    return labelled(((renamed(variable), values) for variable, values in pairs), lead)


def as_datatree(
    results: Results, estimate: Estimate | None, draws: int | None, rng: np.random.Generator
) -> xr.DataTree:
    """Arrange a fit in groups; see `Fit.to_datatree`."""
    import xarray as xr

    params, verdict, variables = results.params, results.verdict, results.variables
    source = estimate and estimate.likelihood
    groups = {
        name: group_of((v, values[v.name]) for v in variables)
        for name, values in {"params": params, "se": results.se, "status": verdict.status}.items()
    }
    sample = _sample(results, estimate, draws, rng)
    observed = []
    if isinstance(source, Simulating):
        # PyMC copies what it finds in the tree, so a prediction must come with its noise.
        sample += source.predictions({v.name: x for v, x in sample}, rng)
        observed = source.observed_data()
    posterior = group_of(((v, x[None]) for v, x in sample), ("chain", "draw"))
    holds = "estimates" if draws is None else "normal approximation"
    posterior.attrs = {"inference_library": "pmmle", "holds": f"maximum-likelihood {holds}"}
    groups = {"posterior": posterior, **groups}
    if observed:
        groups["observed_data"] = group_of(observed)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {"loglik": results.loglik, "converged": int(verdict.converged)}
    return tree


def _sample(
    results: Results, estimate: Estimate | None, draws: int | None, rng: np.random.Generator
) -> Labelled:
    """Return draws of the fit's variables, and of the hidden ones, which PyMC needs too."""
    hidden = list(point_estimates(kept(results.latent))) if results.hidden else []
    if draws is None:
        sample = [*((v, results.params[v.name]) for v in results.variables), *hidden]
        return [(variable, np.asarray(values)[None]) for variable, values in sample]
    estimate, draws = kept(estimate), whole_number("draws", draws, 1)
    geometry, likelihood = estimate.examination.geometry, estimate.likelihood
    points = geometry.x + rng.standard_normal((draws, geometry.axes.shape[1])) @ geometry.axes.T
    values = _on_natural_scale(estimate, points)
    effects = likelihood.hidden_draws(points, rng) if isinstance(likelihood, WithRows) else []
    others = set(results.hidden) - {variable.name for variable, _ in effects}
    return [
        *((variable, values[variable.name]) for variable in results.variables),
        *effects,
        *((v, np.broadcast_to(x, (draws, *v.shape))) for v, x in hidden if v.name in others),
    ]


def _on_natural_scale(estimate: Estimate, coordinates: Array) -> Values:
    """Convert draws of the coordinates, so that every constraint holds.

    An element on a boundary stays there. One that is unidentified or unbounded is NaN.
    """
    points = [estimate.likelihood.natural(x) for x in coordinates]
    sample = {}
    for name, status in estimate.verdict.status.items():
        still = np.where(np.isin(status, [UNBOUNDED, UNIDENTIFIED]), np.nan, estimate.params[name])
        sample[name] = np.where(status == OK, [point[name] for point in points], still)
    for variable in estimate.variables:
        if variable.is_integer:
            sample[variable.name] = sample[variable.name].round()
    return sample
