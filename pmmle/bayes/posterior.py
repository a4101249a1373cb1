"""Getting the posterior of a subject: by exact draws where a formula gives it, else with PyMC."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pmmle.bayes.draws import thinned
from pmmle.bayes.subject import Subject, moved_to
from pmmle.core.arrays import Values, each_draw
from pmmle.core.errors import InputError
from pmmle.core.variables import escaped
from pmmle.inference.estimate import Estimate
from pmmle.report.datatree import group_of

# A Deterministic with more elements than this is stored only if it is asked for.
MOST_UNASKED_ELEMENTS = 1000
MOST_PULL_DRAWS = 1000

SAMPLE_DIMS = ("chain", "draw")
EXACT = "exact and independent, from the conjugate formula"


@dataclass(frozen=True)
class Posterior:
    """Draws, with an account of how they were made.

    Attributes
    ----------
    estimate : Estimate
        The fit, with its components renumbered if the priors call for another order.
    pull : callable
        Returns how far the prior moves the mean of each variable.
    sampled : names
        The free variables that a sampler moved.
    """

    idata: xr.DataTree
    estimate: Estimate
    sampler: str
    pull: Callable[[], Values]
    remarks: tuple[str, ...] = ()
    peaks: int = 1
    sampled: tuple[str, ...] = ()

    @property
    def is_exact(self) -> bool:
        return self.sampler == EXACT


def exact_posterior(
    subject: Subject, chains: int, draws: int, rng: np.random.Generator
) -> Posterior | None:
    """Draw from the conjugate posterior, if there is one."""
    values = subject.exact_draws(chains * draws, rng)
    if values is None:
        return None
    variables = subject.estimate.variables
    pairs = ((v, values[v.name].reshape(chains, draws, *v.shape)) for v in variables)
    dataset = group_of(pairs, SAMPLE_DIMS)

    def pull() -> Values:
        try:
            plain = type(subject)(subject.estimate, "flat").exact_draws(chains * draws, rng)
        except InputError:
            plain = None
        # With too few rows for a flat prior, the whole difference is the prior's doing.
        centres = _means(plain) if plain else subject.estimate.params
        return {name: mean - centres[name] for name, mean in _means(values).items()}

    idata = xr.DataTree.from_dict({"posterior": dataset})
    return Posterior(idata, subject.estimate, EXACT, pull)


def sampled_posterior(
    subject: Subject, wanted: Collection[str], rng: np.random.Generator, options: Mapping[str, Any]
) -> Posterior:
    """Sample with PyMC. The posterior holds at least the variables named in `wanted`."""
    from pmmle.bayes.nuts import sample

    target, estimate = subject.target(), subject.estimate
    run = sample(target, rng, options)
    idata, remarks = run.idata, []
    _complete(idata, target.evaluator.model, estimate, set(map(escaped, wanted)))
    for symmetry in target.symmetries:
        if symmetry.exchangeable:
            remarks.append("The components of each draw were relabelled to match the ML fit.")
        else:
            remarks.append(
                "The priors tell the components apart, so no draw was relabelled, and the ML "
                "components are numbered as the priors prefer."
            )
            order = symmetry.order(target.start, run.peaks[0])
            estimate = moved_to(estimate, subject.reordered(symmetry, order))

    def pull() -> Values:
        # Raising the prior to a power moves a mean at the rate of this covariance.
        draws = thinned(idata, MOST_PULL_DRAWS)
        heights = np.array([target.evaluator.log_prior(draw) for draw in each_draw(draws)])
        centred = (heights - heights.mean()) / len(heights)
        own = subject.unescaped(draws)
        return {name: np.tensordot(centred, x - x.mean(axis=0), 1) for name, x in own.items()}

    free = tuple(rv.name for rv in target.evaluator.model.free_RVs)
    is_nuts = "diverging" in idata.children.get("sample_stats", xr.DataTree())
    sampler = "NUTS" if is_nuts and not target.evaluator.model.discrete_value_vars else "pm.sample"
    return Posterior(
        idata, estimate, sampler, pull, tuple(dict.fromkeys(remarks)), len(run.peaks), free
    )


def _complete(idata: xr.DataTree, model: Any, estimate: Estimate, wanted: Collection[str]) -> None:
    """Add the Deterministics, which must follow the new labels, and the fixed variables."""
    import pymc as pm

    from pmmle.graph.backend.compiling import model_function, quickly

    posterior = idata["posterior"].to_dataset()
    if model.deterministics:
        first = next(each_draw(thinned(idata, 1)))
        examples = model_function(model.free_RVs, model.deterministics)(first)
        names = [
            variable.name
            for variable, example in zip(model.deterministics, examples, strict=True)
            if variable.name in wanted or example.size <= MOST_UNASKED_ELEMENTS
        ]
        if names:
            with quickly():
                derived = pm.compute_deterministics(
                    posterior, var_names=names, model=model, progressbar=False
                )
            posterior.update(derived)
    lead, params = [posterior.sizes[dim] for dim in SAMPLE_DIMS], estimate.params
    held = [
        (variable, np.broadcast_to(params[variable.name], (*lead, *variable.shape)))
        for variable in estimate.variables
        if escaped(variable.name) not in posterior and variable.role == "parameter"
    ]
    posterior.update(group_of(held, SAMPLE_DIMS))
    idata["posterior"] = xr.DataTree(posterior)


def _means(draws: Values) -> Values:
    return {name: values.mean(axis=0) for name, values in draws.items()}
