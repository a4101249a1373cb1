"""Training that returns to the rows: EM for a mixture in each class, or to fill missing cells."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pmmle.core.arrays import Values, quietly
from pmmle.core.errors import InputError, warn
from pmmle.core.executors import Runner
from pmmle.data import Data
from pmmle.estimators.diagnosis import refuse_empty_cells, refuse_if_degenerate
from pmmle.estimators.settings import Settings
from pmmle.estimators.smoothing import Blurred, Tally
from pmmle.estimators.training import Training
from pmmle.families.base.density import Density
from pmmle.families.base.passes import summarise
from pmmle.families.base.statistics import stack
from pmmle.families.independent import IndependentDensity
from pmmle.families.kernels.cholesky import diagonal
from pmmle.families.parts import joined, parts_of
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.em.step import maximise
from pmmle.mixtures.labelled import all_components, climb, expect_labelled
from pmmle.mixtures.likelihood import FamilyLikelihood

# Filling gaps under the posterior ends when a step moves it by less than this, in its own units.
SETTLED, MOST_FILLINGS = 1e-9, 1000


@quietly
def iterated(training: Training, data: Data) -> Training:
    """Return the training with the statistics of EM's last step."""
    if training.tied and training.shared:
        raise InputError(
            f"The Mixture shares {', '.join(training.tied)} within each class, and the "
            f"Classifier {', '.join(training.shared)} across them. List both in the Classifier."
        )
    data = data.guarded()
    training = replace(training, groups=[data.group(int(k)) for k in training.present])
    if training.settings.method == "bayes":
        tallies = [
            _filled(training, t) if t.part.density.fills_gaps else t for t in training.tallies
        ]
        return replace(training, expected=(training.seen.n_obs, tallies))
    if not training.tallies:
        return replace(training, expected=(training.seen.n_obs, []))
    return _by_likelihood(training)


def _by_likelihood(training: Training) -> Training:
    settings, schema, tallies = training.settings, training.schema, training.tallies
    assert training.groups is not None
    for part in (tally.part for tally in tallies if not tally.part.density.discrete):
        if training.columns is not None:
            empty = training.columns.count[training.present][:, part.columns] == 0
            refuse_empty_cells(part, empty, training.labels, schema)
    density = joined([tally.part for tally in tallies], len(schema.names))
    density = Blurred(tallies, settings.smoothing) if settings.smoothing else density
    joint, params = run_em(training, density)
    refuse_if_degenerate(joint.density, params, training)
    _, counts, stats = expect_labelled(density, training.groups, params)
    stats = density.averaged(stats) if isinstance(density, Blurred) else stats
    # EM has smoothed the spreads already, so these tallies have no sizes to do it again.
    pairs = zip(tallies, parts_of(density, stats, len(schema.names)), strict=True)
    return replace(training, expected=(counts, [Tally(t.part, own, None) for t, (_, own) in pairs]))


def _filled(training: Training, tally: Tally) -> Tally:
    """Fill a full covariance's gaps under the posterior means, which exist for any few rows."""
    assert training.groups is not None
    assert training.columns is not None
    part, count = tally.part, len(training.groups)
    density, cov = IndependentDensity((part,)), part.parameters[1].name
    start = part.density.with_known(
        (count,),
        mu=training.columns.mean[training.present][:, part.columns],
        cov=np.diag(np.ones(len(part.columns)) if tally.sizes is None else tally.sizes),
    )
    params = part.outer(start)
    for _ in range(MOST_FILLINGS):
        step = expect_labelled(density, training.groups, params | {"w": np.ones(count)})
        tally = tally._replace(stats=step.statistics.parts[0])
        posterior = training.prior_of([tally]).updated(
            [tally.smoothed(training.settings.smoothing)]
        )
        last, params = params, density.with_known((count,), **posterior.expected())
        units = np.sqrt(diagonal(params[cov]))
        mu_step, cov_step = (abs(params[p.name] - last[p.name]) for p in part.parameters)
        if not np.isfinite(units).all():
            raise InputError(f"To fill missing cells, {cov} needs a posterior mean. Raise its nu.")
        if (
            max((mu_step / units).max(), (cov_step / units[..., None] / units[:, None]).max())
            < SETTLED
        ):
            return tally
    warn("Filling the missing cells did not converge: too many may be missing.")
    return tally


@quietly
def run_em(training: Training, density: Density[Any]) -> tuple[BoundFamily, Values]:
    """Fit `density` to each class, then to all together if they share a parameter."""
    settings, schema, groups = training.settings, training.schema, training.groups
    assert groups is not None
    family, count = settings.component_family, settings.n_components
    joint = all_components(density, family, schema, count * len(groups), training.shared)
    if count == 1:
        stats = stack([summarise(density, rows).statistics for rows in groups])
        start = maximise(joint, training.seen.n_obs, stats, None)
    else:
        own = all_components(density, family, schema, count, training.shared | training.tied)
        each = [_search(own, *pair, settings) for pair in zip(groups, training.labels, strict=True)]
        start = {name: np.concatenate([params[name] for params in each]) for name in each[0]}
        start["w"] *= (training.seen.n_obs / training.seen.n_obs.sum()).repeat(count)
        if not training.shared or joint.is_degenerate(start):
            return joint, start
        start = maximise(joint, *expect_labelled(density, groups, start)[1:], None)
    return joint, climb(joint, groups, start)


def _search(bound: BoundFamily, rows: Data, label: Any, settings: Settings) -> Values:
    """Find the best mixture for one class."""
    likelihood = FamilyLikelihood(bound, rows)
    try:
        likelihood.require_distinct_rows()
    except InputError as error:
        raise InputError(f"In class {label!r}: {error}") from error
    rng = np.random.default_rng(settings.random_seed)
    return bound.adopt(likelihood.search(None, settings.starts, rng, Runner()).params)
