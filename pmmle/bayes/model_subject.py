"""The fit of a PyMC model as the subject of a comparison."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV

from pmmle.bayes.enough_rows import check_rows
from pmmle.bayes.evaluator import Evaluator, quick_function
from pmmle.bayes.nuts import Target
from pmmle.bayes.pinning import pinned
from pmmle.bayes.propriety import check_groups, infinite_range
from pmmle.bayes.subject import MOST_COLUMNS, MOST_ROWS, RowDensities, Subject, each_draw
from pmmle.bayes.symmetry import Lead, Symmetry, mixture_leads
from pmmle.errors import InputError, listing
from pmmle.graph.flatten import flat
from pmmle.graph.hidden.summed_model import summed_out
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.snapshot import initial_values, snapshot
from pmmle.inference.estimate import Estimate
from pmmle.likelihood import Array, Values


class ModelSubject(Subject):
    """Dropped potentials count as prior, fixed values stay fixed, and hidden variables vary."""

    def __init__(self, estimate: Estimate, prior: Any) -> None:
        super().__init__(estimate, prior)
        if prior is not None and not self.is_flat:
            raise InputError(
                f'For a PyMC model, prior= is "flat" or left out, not {prior!r}. To use other '
                "priors, write them into the model."
            )
        assert isinstance(estimate.likelihood, ModelLikelihood)
        self.likelihood = estimate.likelihood
        self._roles = self.likelihood.program.roles
        self.parameters = [rv.name for rv in self._roles.parameters]
        self.random_effects = [rv.name for rv in self._roles.continuous]

    def describe_prior(self) -> list[str]:
        sampled = [rv for rv in self._model.free_RVs if rv.name in self.parameters]
        lines = [pm.printing.str_for_dist(rv).replace("<constant>", "…") for rv in sampled]
        return [*lines, *(f"the potential {name}" for name in self.likelihood.dropped)]

    def check_rows(self) -> None:
        likelihood = self.likelihood
        with np.errstate(all="ignore"):
            endless = infinite_range(self.estimate)
        free = {
            name: endless[name] & np.isnan(likelihood.fixed.get(name, np.nan))
            for name in self.parameters
        }
        check_rows(likelihood.model, self._values, free, likelihood.observed)
        if self.random_effects:
            check_groups(self.estimate)

    def target(self) -> Target:
        return self._target

    def symmetries(self) -> list[Symmetry]:
        """Return the ways in which components can trade places, at no cost if there are none."""
        return self._target.symmetries if self._leads else []

    def row_densities(self, draws: Values, rng: np.random.Generator) -> RowDensities | str:
        if potentials := self.likelihood.potentials:
            return f"the potential {listing(potentials)} does not say which rows it stands for"
        evaluator = self._target.evaluator
        chosen, kept, totals = None, [], []
        for values in self.estimate.runner.track(each_draw(draws), "Leaving out rows"):
            rows = np.concatenate([term.ravel() for term in evaluator.pointwise(values)])
            if chosen is None:
                chosen = rng.permutation(len(rows))[:MOST_ROWS]
            kept.append(rows[chosen])
            totals.append(rows.sum())
        weights = np.full(len(kept[0]), len(rows) / len(kept[0]))
        return RowDensities(np.array(kept), weights, np.mean(totals - np.array(kept) @ weights))

    def replicates(self, draws: Values, rng: np.random.Generator) -> list[Values]:
        observed, params = self.likelihood.observed, self.estimate.peak.params
        simulated = [self.likelihood.simulate(params | draw, rng) for draw in each_draw(draws)]
        return [self._columns(data) for data in (observed, *simulated)]

    def memberships(self, rng: np.random.Generator) -> tuple[Array, Array] | None:
        model = self.likelihood.model
        labels = [rv.name for rv in self._roles.discrete]
        for variable, shares in self.estimate.hidden_estimates:
            if variable.name in labels and shares.ndim > 1:
                shares = shares.reshape(-1, shares.shape[-1])
                return shares, np.ones(len(shares))
        for rv in model.observed_RVs:
            if isinstance(rv.owner.op, MixtureRV):
                function = quick_function(model.free_RVs, [_shares(rv, model.rvs_to_values[rv])])
                (found,) = function(self._values | self.estimate.peak.params)
                found = found.reshape(-1, found.shape[-1])
                return found, np.ones(len(found))
        return None

    @cached_property
    def _model(self) -> pm.Model:
        likelihood = self.likelihood
        model = summed_out(likelihood.program) if self._roles.discrete else likelihood.model
        if self.is_flat:
            hidden = [rv.name for rv in model.free_RVs if rv.name in likelihood.hidden]
            model = flat(model, latent=hidden, drop=likelihood.dropped)
        return pinned(snapshot(model, initvals=False), likelihood.fixed)

    @cached_property
    def _values(self) -> Values:
        """Every free variable of the user's model, at or near the ML estimate."""
        model = self.likelihood.model
        values = self.inside()
        if self.likelihood.hidden:
            defaults = initial_values(model)
            modes = {
                variable.name: mode
                for variable, mode in self.estimate.hidden_estimates
                if variable.name in self.random_effects
            }
            values = defaults | modes | values
        return {rv.name: values[rv.name] for rv in model.free_RVs}

    @cached_property
    def _leads(self) -> list[Lead]:
        return mixture_leads(self.likelihood.model, self._values)

    @cached_property
    def _target(self) -> Target:
        model, likelihood = self._model, self.likelihood
        if not model.free_RVs:
            raise InputError("Every parameter of this fit is fixed, so there is nothing to sample.")
        return Target(
            Evaluator(model, {*self.parameters, *likelihood.dropped}),
            {rv.name: self._values[rv.name] for rv in model.free_RVs},
            self._leads,
            hierarchical=bool(self.random_effects),
        )

    def _columns(self, data: Values) -> Values:
        """Split narrow tables into columns and pool wide ones, over the cells observed."""
        columns: Values = {}
        for name, observed in self.likelihood.observed.items():
            seen, cells = ~np.isnan(observed), np.asarray(data[name])
            if seen.ndim == 2 and seen.shape[1] <= min(MOST_COLUMNS, len(seen) // 2):
                columns |= {f"{name}[:, {j}]": cells[rows, j] for j, rows in enumerate(seen.T)}
            else:
                columns[name] = cells[seen]
        return columns


def _shares(rv: Any, observed: Any) -> Any:
    """Return the probability that each row of a ``pm.Mixture`` came from each component."""
    _, weights, *components = rv.owner.inputs
    if len(components) == 1:
        axis = -components[0].owner.op.ndim_supp - 1
        densities = pm.logp(components[0], pt.expand_dims(observed, axis), warn_rvs=False)
    else:
        densities = pt.stack([pm.logp(c, observed, warn_rvs=False) for c in components], axis=-1)
    return pt.special.softmax(pt.log(weights) + densities, axis=-1)
