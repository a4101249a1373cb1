"""The prior that goes with a family's fit, and exact draws from its posterior."""

from typing import Any

import numpy as np

from pmmle.core.arguments import refuse_if_huge
from pmmle.core.arrays import Values
from pmmle.families.densities.passes import summarise
from pmmle.inference.likelihood import Peak
from pmmle.mixtures.likelihood import ClosedForm
from pmmle.mixtures.on_rows import OnRows
from pmmle.mixtures.prior import Choice, FamilyPrior, choose_prior


def prior_of(likelihood: OnRows, peak: Peak, choice: Choice = None) -> FamilyPrior:
    """Resolve ``prior=`` for a fit. A mixture's default takes its units from the components."""
    bound = likelihood.bound
    if bound.n_components > 1 and peak.loglik < np.inf:
        stats = likelihood.expect(bound.adopt(peak.params)).statistics
    else:
        stats = _pooled_statistics(likelihood)
    return choose_prior(
        bound.density.by_part(stats),
        choice,
        bound.shared,
        bound.n_components if bound.mixed else None,
    )


def posterior_of(likelihood: OnRows, prior: FamilyPrior) -> FamilyPrior:
    """Return the posterior of one component on all the rows, or refuse it as improper.

    It is exact only where `exact_draws` gives draws. Elsewhere, use it just for the refusal.
    """
    return prior.updated(
        [own for _, own in likelihood.bound.density.by_part(_pooled_statistics(likelihood))]
    )


def _pooled_statistics(likelihood: OnRows) -> Any:
    if isinstance(likelihood, ClosedForm):
        return likelihood.summary.statistics
    return summarise(likelihood.bound.density, likelihood.data).statistics[None]


def exact_draws(
    likelihood: OnRows, prior: FamilyPrior, size: int, rng: np.random.Generator
) -> Values | None:
    """Draw every variable from the posterior (size × its shape); None if there is no formula."""
    if not (isinstance(likelihood, ClosedForm) and prior.conjugate):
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
