"""A fit as xarray objects, for users and for ArviZ."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmle.errors import InputError
from pmmle.inference.estimate import Estimate
from pmmle.likelihood import OK, UNBOUNDED, UNIDENTIFIED, Array, Values, Variable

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


def as_datatree(estimate: Estimate, draws: int | None, rng: np.random.Generator) -> xr.DataTree:
    """Arrange a fit in groups; see `Fit.to_datatree`."""
    import xarray as xr

    likelihood, params, verdict = estimate.likelihood, estimate.peak.params, estimate.verdict
    if draws is None:
        sample = {name: np.asarray(values)[None] for name, values in params.items()}
    else:
        sample = _approximate_draws(estimate, draws, rng)
    variables = likelihood.variables
    groups = {
        name: labelled((v, values[v.name]) for v in variables)
        for name, values in {"params": params, "se": verdict.se, "status": verdict.status}.items()
    }
    posterior = labelled(((v, sample[v.name][None]) for v in variables), ("chain", "draw"))
    holds = "estimates" if draws is None else "normal approximation"
    posterior.attrs = {"inference_library": "pmmle", "holds": f"maximum-likelihood {holds}"}
    groups = {"posterior": posterior, **groups}
    if observed := getattr(likelihood, "observed", None):
        from pmmle.graph.labels import describe

        model = likelihood.model  # type: ignore[attr-defined]
        pairs = ((describe(model, name, x.shape), x) for name, x in observed.items())
        groups["observed_data"] = labelled(pairs)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {"loglik": estimate.peak.loglik, "converged": int(verdict.converged)}
    return tree


def _approximate_draws(estimate: Estimate, draws: int, rng: np.random.Generator) -> Values:
    """Draw the coordinates from their normal approximation, so that every constraint holds.

    An element on a boundary stays there. One that is unidentified or unbounded is NaN.
    """
    if not isinstance(draws, Integral) or draws < 1:
        raise InputError(f"draws must be a whole number of at least 1, not {draws!r}.")
    terrain = estimate.examination.shape
    steps = rng.standard_normal((draws, terrain.axes.shape[1])) @ terrain.axes.T
    points = [estimate.likelihood.natural(terrain.x + step) for step in steps]
    sample = {}
    for name, status in estimate.verdict.status.items():
        still = np.where(
            np.isin(status, [UNBOUNDED, UNIDENTIFIED]), np.nan, estimate.peak.params[name]
        )
        sample[name] = np.where(status == OK, [point[name] for point in points], still)
    return sample
