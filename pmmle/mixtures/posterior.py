"""The prior that goes with a family's fit, and exact draws from its posterior."""

from __future__ import annotations

import numpy as np

from pmmle.core.arguments import refuse_if_huge
from pmmle.core.arrays import Values
from pmmle.families.parts import parts_of
from pmmle.families.priors.choice import Choice, FamilyPrior, choose_prior
from pmmle.inference.likelihood import Peak
from pmmle.mixtures.em.step import expect
from pmmle.mixtures.likelihood import FamilyLikelihood


def prior_of(likelihood: FamilyLikelihood, peak: Peak, choice: Choice = None) -> FamilyPrior:
    """Resolve ``prior=`` for a fit. A mixture's default takes its units from the components."""
    bound = likelihood.bound
    if bound.n_components > 1 and peak.loglik < np.inf:
        stats = expect(bound.density, likelihood.data, bound.adopt(peak.params)).statistics
    else:
        stats = likelihood.summary.statistics[None]
    parts = parts_of(bound.density, stats, len(bound.schema.names))
    return choose_prior(parts, choice, bound.shared, bound.n_components if bound.mixed else None)


def posterior_of(likelihood: FamilyLikelihood, prior: FamilyPrior) -> FamilyPrior:
    """Return the posterior of one component on all the rows, or refuse it as improper.

    It is exact only where `exact_draws` gives draws. Elsewhere, use it just for the refusal.
    """
    bound, stats = likelihood.bound, likelihood.summary.statistics[None]
    return prior.updated(
        [own for _, own in parts_of(bound.density, stats, len(bound.schema.names))]
    )


def exact_draws(
    likelihood: FamilyLikelihood, prior: FamilyPrior, size: int, rng: np.random.Generator
) -> Values | None:
    """Draw every variable from the posterior (size × its shape); None if there is no formula."""
    if not (likelihood.closed and prior.conjugate):
        return None
    bound = likelihood.bound
    cells = max(int(np.prod(variable.shape)) for variable in bound.variables)
    refuse_if_huge(size * cells, f"{size:,} draws of {cells:,} values", "Ask for fewer draws.")
    drawn = bound.density.with_known((size, 1), **posterior_of(likelihood, prior).draw(size, rng))
    draws = {"w": np.ones((size, 1))} if bound.mixed else {}
    for each in bound.density.parameters:
        values = drawn[each.name]
        draws[each.name] = np.array(each.publish(values if bound.mixed else values[:, 0]))
    return draws
