"""Checking a formula for the ML estimate against two numerical routes to it."""

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pmmle.bayes.evaluator import quickly
from pmmle.bayes.model_subject import ModelSubject
from pmmle.bayes.subject import completed, moved_to
from pmmle.bayes.symmetry import Symmetry
from pmmle.core.arguments import DEFAULT_SEED
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.variables import Variable
from pmmle.fitting import fit
from pmmle.graph.flat_priors import flat
from pmmle.inference.elements import Elements, find_element
from pmmle.inference.estimate import Estimate
from pmmle.result import Fit, estimate_of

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
    claims = {} if formula is None else _claims(estimate.likelihood.variables, _as_mapping(formula))
    claimed = estimate.select(list(dict.fromkeys(name for name, _ in claims)))
    textbook = _find_map(estimate)
    if claims and (symmetries := ModelSubject(estimate, None).symmetries()):
        for symmetry in symmetries:
            estimate = moved_to(
                estimate, _aligned(estimate, symmetry, estimate.peak.params, claims)
            )
            textbook = textbook and _aligned(estimate, symmetry, textbook, claims)
    parts = [
        _rows(estimate, chosen, claims, textbook) for chosen in (claimed, estimate.select(None))
    ]
    table = pd.concat([part for part in parts if len(part)])
    table = table[~table.index.duplicated()]
    return table.sort_values("claimed", ascending=False, kind="stable"), Fit(estimate)


type Claims = dict[tuple[str, int], float]


def _rows(estimate: Estimate, chosen: Elements, claims: Claims, textbook: Values) -> pd.DataFrame:
    params = estimate.peak.params
    sizes = {
        name: np.full(np.shape(x), np.abs(x).max(initial=0) or 1.0) for name, x in params.items()
    }
    se = chosen.pick(estimate.verdict.se)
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
    likelihood: Any = estimate.likelihood
    model = flat(likelihood.model, latent=likelihood.hidden, drop=likelihood.dropped)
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
    """Swap pairs of components for as long as that brings `params` nearer to the formula."""

    def distance(values: Values) -> float:
        # Under a concave measure, a swap that puts one component in its place always pays.
        gaps = [np.ravel(values[name])[index] - claim for (name, index), claim in claims.items()]
        return float(np.nansum(np.sqrt(np.abs(gaps))))

    if not _claimed_names(claims) & _moving(estimate, symmetry, params):
        return params
    while True:
        swapped = []
        for i, j in itertools.combinations(range(symmetry.count), 2):
            order = np.arange(symmetry.count)
            order[[i, j]] = j, i
            swapped.append(completed(estimate.likelihood, symmetry.permute(params, order)))
        nearest = min(swapped, key=distance)
        if not distance(nearest) < 0.999 * distance(params):
            return params
        params = nearest


def _claimed_names(claims: Claims) -> set[str]:
    return {name for name, _ in claims}


def _moving(estimate: Estimate, symmetry: Symmetry, params: Values) -> set[str]:
    """Name the variables that depend on the order of the components."""
    turned = symmetry.permute(params, np.roll(np.arange(symmetry.count), 1))
    turned = completed(estimate.likelihood, turned)
    return {name for name, x in turned.items() if not np.allclose(x, params[name], 1e-9, 0)}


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
    by_name = {variable.name: variable for variable in variables}
    claims: Claims = {}
    for key, value in formula.items():
        label = getattr(key, "name", key)
        if label in by_name:
            numbers = _numbers(by_name[label], value).ravel()
            claims |= {(label, index): float(number) for index, number in enumerate(numbers)}
        else:
            variable, index = find_element(variables, label, "formula")
            claims[variable.name, index] = _numbers(Variable(label), value).item()
    return claims


def _numbers(variable: Variable, value: Any) -> Array:
    """Check the value given for a variable. A table with the model's labels is matched by them."""
    if isinstance(value, pd.Series | pd.DataFrame) and value.ndim == len(variable.shape):
        for axis, labels in enumerate(variable.coords.values()):
            if value.axes[axis].is_unique and set(value.axes[axis]) == set(labels):
                value = value.reindex(list(labels), axis=axis)
    try:
        numbers = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"The formula for {variable.name} is not a number: {value!r:.60}"
        ) from None
    if numbers.squeeze().shape != tuple(length for length in variable.shape if length != 1):
        raise InputError(
            f"The formula for {variable.name} has shape {numbers.shape}, but in the model it has "
            f"shape {variable.shape}."
        )
    return numbers
