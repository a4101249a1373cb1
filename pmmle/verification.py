"""Checking a formula for the ML estimate against two numerical routes to it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pmmle.bayes.model_subject import ModelSubject
from pmmle.bayes.subject import completed, moved_to
from pmmle.bayes.symmetry import Symmetry
from pmmle.core.arguments import DEFAULT_SEED, by_name
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.labels import read_array
from pmmle.core.variables import Variable
from pmmle.fitting import fit
from pmmle.graph.backend.compiling import quickly
from pmmle.graph.flat_priors import flat
from pmmle.graph.solving import FittedModel
from pmmle.inference.elements import Elements, find_element, select
from pmmle.inference.estimate import Estimate
from pmmle.mixtures.matching import best_order
from pmmle.result import Fit, estimate_of, fit_of

type Formula = Mapping[Any, Any] | Callable[[], Mapping[Any, Any]]

# How near counts as agreement, in standard errors, so that the units of the data do not matter.
TOLERANCES = {"find_MAP": 1e-2, "fit": 1e-4}

# Stands in for a standard error where none is valid, as a share of the variable's largest value.
NOMINAL_ERROR = 1e-2


def verify(model: Any, formula: Formula, *, latent: Sequence[str] | None = None) -> pd.DataFrame:
    """Check a formula for the ML estimate against ``pm.find_MAP`` and `pmmle.fit`.

    Parameters
    ----------
    model : pymc.Model
        Its priors do not matter: ``find_MAP`` is run on ``pmmle.flat(model)``.
    formula : dict
        The analytic value of any parameters, ``Deterministic`` variables or single elements, by
        name. The components of a mixture may be in any order.
    latent : list of str, optional
        The hidden variables, as in `pmmle.fit`.

    Returns
    -------
    DataFrame
        One row for each element, with the columns ``formula``, ``find_MAP``, ``fit``,
        ``find_MAP_agrees`` and ``fit_agrees``. The fit agrees within 1e-4 standard errors, and
        ``find_MAP`` within 1e-2. Where ``find_MAP`` fails, its column is NaN.

    Examples
    --------
    >>> import pmmle, pymc as pm
    >>> with pm.Model() as model:
    ...     _ = pm.Exponential("x", pm.HalfNormal("lam"), observed=[1.0, 2.0, 3.0])
    >>> bool(pmmle.verify(model, {"lam": 1 / 2})["fit_agrees"].all())
    True
    """
    formula = _as_mapping(formula)
    table, _ = side_by_side(fit(model, latent=latent), formula)
    return table.loc[table.pop("claimed")].drop(columns="se")


def side_by_side(fitted: Fit, formula: Formula | None) -> tuple[pd.DataFrame, Fit]:
    """Tabulate the rows that `formula` has ``claimed``, then the rest of the fit's summary.

    The fit comes back with its components in the formula's order.
    """
    estimate = estimate_of(fitted)
    claims = {} if formula is None else _claims(estimate.variables, _as_mapping(formula))
    claimed = select(estimate.variables, list(dict.fromkeys(name for name, _ in claims)))
    textbook = _find_map(estimate)
    if claims and (symmetries := ModelSubject(estimate, None).symmetries()):
        for symmetry in symmetries:
            estimate = moved_to(estimate, _aligned(estimate, symmetry, estimate.params, claims))
            textbook = textbook and _aligned(estimate, symmetry, textbook, claims)
    parts = [
        _rows(estimate, chosen, claims, textbook)
        for chosen in (claimed, select(estimate.variables, None))
    ]
    table = pd.concat([part for part in parts if len(part)])
    table = table[~table.index.duplicated()]
    return table.sort_values("claimed", ascending=False, kind="stable"), fit_of(
        estimate, quiet=True
    )


type Claims = dict[tuple[str, int], float]


def _rows(estimate: Estimate, chosen: Elements, claims: Claims, textbook: Values) -> pd.DataFrame:
    params = estimate.params
    sizes = {
        name: np.full(np.shape(x), np.abs(x).max(initial=0) or 1.0) for name, x in params.items()
    }
    se = chosen.pick(estimate.se)
    table = pd.DataFrame(
        {
            "formula": [claims.get(element, np.nan) for element in chosen.each()],
            "find_MAP": chosen.pick(
                {name: textbook.get(name, x * np.nan) for name, x in params.items()}
            ),
            "fit": chosen.pick(params),
        },
        index=chosen.labels,
    )
    unit = np.where(se > 0, se, NOMINAL_ERROR * chosen.pick(sizes))
    spans = {name: np.full((2, *np.shape(x)), np.nan) for name, x in params.items()}
    spans |= estimate.verdict.flat_top
    low, high = (chosen.pick({name: span[end] for name, span in spans.items()}) for end in (0, 1))
    for column, tolerance in TOLERANCES.items():
        allowed = tolerance * unit + 8 * np.spacing(table["fit"].abs())
        # Any two values on a flat top are equally right.
        pair = table[[column, "formula"]]
        on_top = (pair.min(axis=1, skipna=False) >= low - allowed) & (
            pair.max(axis=1) <= high + allowed
        )
        table[f"{column}_agrees"] = on_top | ((table[column] - table["formula"]).abs() <= allowed)
    return table.assign(se=se, claimed=[element in claims for element in chosen.each()])


def _find_map(estimate: Estimate) -> Values:
    """Take the textbook route. It finds nothing where PyMC's optimiser breaks down."""
    assert isinstance(estimate.likelihood, FittedModel)
    likelihood = estimate.likelihood.on_own_model()
    model = flat(likelihood.model, latent=likelihood.program.roles.hidden, drop=likelihood.dropped)
    with quickly(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            found = pm.find_MAP(
                model=model,
                # The centre of a mixture's space is a saddle, where the optimiser would stay.
                jitter=True,
                random_seed=DEFAULT_SEED,
                return_inferencedata=True,
                progressbar=False,
                options={"ftol": 1e-15, "gtol": 1e-10},
            )
        except (pm.exceptions.SamplingError, ArithmeticError, ValueError, NotImplementedError):
            return {}
    return {name: draws.to_numpy()[0, 0] for name, draws in found["posterior"].data_vars.items()}


def _aligned(estimate: Estimate, symmetry: Symmetry, params: Values, claims: Claims) -> Values:
    """Put the components of `params` in the order that is nearest to the formula."""
    places = np.arange(symmetry.count)

    def claimed(order: Array) -> Array:
        values = completed(estimate.likelihood, symmetry.permute(params, order))
        return np.array([np.ravel(values[name])[index] for name, index in claims])

    # A claim may be of a derived value. It is about the one component that can stay, and keep it.
    turned = np.array([claimed(np.roll(places, -k)) for k in places])
    stays = [claimed(np.insert(np.roll(np.delete(places, k), 1), k, k)) for k in places]
    about = np.isclose(stays, turned[0], rtol=1e-9, atol=0).argmax(axis=0)
    features = np.take_along_axis(turned, (places[:, None] - about) % len(places), axis=0)
    target = np.where(places[:, None] == about, list(claims.values()), np.nan)
    spread = np.ptp(turned, axis=0)
    order = best_order(features, target, spread * (spread > 1e-9 * np.abs(turned).max(axis=0)))
    if not spread.any() or np.allclose(claimed(order), turned[0], rtol=1e-9, atol=0):
        return params
    return completed(estimate.likelihood, symmetry.permute(params, order))


def _as_mapping(formula: Formula) -> Mapping[Any, Any]:
    values = formula() if callable(formula) else formula
    if not isinstance(values, Mapping) or not values:
        raise InputError(
            'formula must be a dict from names to values, such as {"mu": x.mean()}, but it is '
            f"{'empty' if isinstance(values, Mapping) else f'a {type(values).__name__}'}."
        )
    return values


def _claims(variables: Sequence[Variable], formula: Mapping[Any, Any]) -> Claims:
    """Break the formula down to a number for each variable's name and flat index."""
    known = {variable.name: variable for variable in variables}
    claims: Claims = {}
    for label, value in by_name(formula, "formula").items():
        read = partial(read_array, f"The formula for {label}", value, broadcast=False, strict=False)
        if label in known:
            claims |= {
                (label, index): float(x) for index, x in enumerate(read(known[label].coords).flat)
            }
        else:
            variable, index = find_element(variables, label, "formula")
            claims[variable.name, index] = read({}).item()
    return claims
