"""Training that returns to the rows: the classes as a mixture whose labels are known."""

import itertools
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from pmmle.core.arguments import generator
from pmmle.core.arrays import Values, quietly
from pmmle.core.errors import InputError, warn
from pmmle.core.executors import QUIET, Runner
from pmmle.data import Data
from pmmle.estimators.refusals import refuse_if_degenerate, refuse_if_empty
from pmmle.estimators.smoothing import Blurred, ByClass, PosteriorMeans
from pmmle.estimators.training import Training
from pmmle.families.base.statistics import stack
from pmmle.families.densities.density import Density
from pmmle.families.densities.passes import summarise
from pmmle.inference.likelihood import Peak
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.em.step import EM, estimate, plain_steps
from pmmle.mixtures.likelihood import Iterative
from pmmle.mixtures.on_rows import solve_bound
from pmmle.mixtures.structures import FreeWeights, KnownLabels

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
    data, parts = data.guarded(), training.parts
    training = replace(training, rows=(data, [data.group(int(k)) for k in training.present]))
    if training.settings.method == "bayes" or not parts:
        training.prior_of(parts)  # Refuses, before any work, a prior that is not conjugate.
        parts = [_filled(training, own) if own.part.density.fills_gaps else own for own in parts]
        return replace(training, expected=(training.seen.n_obs, parts))
    for part in (own.part for own in parts if training.columns and not own.part.density.discrete):
        assert training.columns is not None
        empty = training.columns.count[training.present][:, part.columns] == 0
        refuse_if_empty(part, empty, training.labels, training.schema)
    density = Blurred(parts, training.settings.smoothing)
    likelihood, peak = all_classes(training, density)
    params = likelihood.bound.adopt(peak.params)
    if not training.settings.smoothing or density.sufficient:
        refuse_if_degenerate(density, params, training)
    _, counts, stats = likelihood.expect(params)
    counts = counts if training.settings.mixture.n_components > 1 else training.seen.n_obs
    return replace(training, expected=(counts, list(density.by_class(parts, stats, params))))


def with_known_labels(training: Training, density: Density[Any]) -> BoundFamily:
    """Return the mixture of the components of all classes."""
    classes = training.rows[1] if training.rows else [None] * len(training.labels)
    structure = KnownLabels(classes, training.settings.mixture.n_components)
    return BoundFamily(
        training.settings.family, training.schema, density, structure, training.shared
    )


@quietly
def all_classes(training: Training, density: Density[Any]) -> tuple[Iterative, Peak]:
    """Fit `density` to each class, and then to all together if they share a parameter."""
    assert training.rows is not None
    (data, classes), count = training.rows, training.settings.mixture.n_components
    joint = Iterative(bound := with_known_labels(training, density), data)
    if count == 1 and training.shared:
        stats = stack([summarise(density, rows).statistics for rows in classes])
    else:
        each = [_one_class(training, density, position) for position in range(len(classes))]
        start = {name: np.concatenate([params[name] for params in each]) for name in each[0]}
        start["w"] *= (training.seen.n_obs / training.seen.n_obs.sum()).repeat(count)
        if not training.shared or bound.is_degenerate(start):
            return joint, Peak(
                bound.publish(start), np.inf if bound.is_degenerate(start) else np.nan
            )
        stats = (step := joint.expect(start)).statistics
    start = estimate(bound, training.seen.n_obs if count == 1 else step.counts, stats)
    return joint, _finished(joint.climb(start, 1, generator(training.settings.random_seed), QUIET))


def _one_class(training: Training, density: Density[Any], position: int) -> Values:
    assert training.rows is not None
    settings, shared = training.settings, training.shared | training.tied
    bound = BoundFamily(
        settings.family,
        training.schema,
        density,
        FreeWeights(settings.mixture.n_components),
        shared,
    )
    try:
        rows, rng = training.rows[1][position], generator(settings.random_seed)
        peak = solve_bound(bound, rows, (None, settings.starts), rng, Runner())[1]
    except InputError as error:
        raise InputError(f"In class {training.labels[position]!r}: {error}") from error
    return bound.adopt(_finished(peak).params)


def _finished(peak: Peak) -> Peak:
    if all(start.outcome == "stopped" for start in peak.starts):
        warn("EM did not converge: too many cells may be missing. Try some smoothing.")
    return peak


def _filled(training: Training, own: ByClass) -> ByClass:
    """Fill a full covariance's gaps under the posterior means."""
    assert training.rows is not None
    assert training.columns is not None
    part, count = own.part, len(training.labels)
    em = EM(with_known_labels(training, PosteriorMeans(own, training.posterior_of)))
    mu = training.columns.mean[training.present][:, part.columns]
    cov = np.diag(np.ones(len(part.columns)) if own.sizes is None else own.sizes)
    start = part.outer(part.density.with_known((count,), mu=mu, cov=cov)) | {"w": np.ones(count)}
    steps = islice(plain_steps(em.bound, training.rows[0], start), MOST_FILLINGS)
    for (last, _), (params, step) in itertools.pairwise(steps):
        own = own._replace(stats=step.statistics.parts[0])
        if np.abs((em.roots(params) - em.roots(last)) / em.units(params)).max() < SETTLED:
            return own
    warn("Filling the missing cells did not converge: too many may be missing.")
    return own
