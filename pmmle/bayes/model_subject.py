"""The fit of a PyMC model as the subject of a comparison."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor.random.op import RandomVariable

from pmmle.bayes.evaluator import Evaluator, free_behind
from pmmle.bayes.pinning import pinned
from pmmle.bayes.preparing import ASSERTIONS, prepared
from pmmle.bayes.propriety import check_spreads, check_tails, refuse_flat
from pmmle.bayes.subject import MOST_COLUMNS, MOST_ROWS, RowDensities, Subject
from pmmle.bayes.symmetry import MixtureVariables, Symmetry, mixture_variables
from pmmle.bayes.target import Target
from pmmle.core.arrays import Array, Values, each_draw
from pmmle.core.errors import InputError, listing
from pmmle.graph.analysis.components import responsibilities_in
from pmmle.graph.backend.compiling import model_function
from pmmle.graph.backend.models import initial_values, snapshot
from pmmle.graph.backend.tensors import is_random
from pmmle.graph.flat_priors import flat
from pmmle.graph.solving import FittedModel
from pmmle.graph.summed_model import summed_out
from pmmle.inference.estimate import Estimate

FLAT_OPS = ("flat", "half_flat", "flat_between")


class ModelSubject(Subject):
    """Dropped potentials count as prior, fixed values stay fixed, and hidden variables vary."""

    def __init__(self, estimate: Estimate, prior: Any) -> None:
        super().__init__(estimate, prior)
        if prior is not None and not self.is_flat:
            raise InputError(
                f'For a PyMC model, prior= is "flat" or left out, not {prior!r}. To use other '
                "priors, write them into the model."
            )
        assert isinstance(estimate.likelihood, FittedModel)
        self.likelihood = estimate.likelihood.on_own_model()
        self._roles = self.likelihood.program.roles
        self.parameters = [rv.name for rv in self._roles.parameters]
        self.random_effects = [rv.name for rv in self._roles.continuous]

    def describe_prior(self) -> list[str]:
        sampled = [rv for rv in self._model.free_RVs if rv.name in self.parameters]
        lines = [_written_out(rv) for rv in sampled]
        return [*lines, *(f"the potential {name}" for name in self.likelihood.dropped)]

    def check_proper(self) -> None:
        flat_names = self.parameters
        if not self.is_flat:
            # The model's own priors may be flat too, unless a dropped potential completes them.
            own = [] if self.likelihood.dropped else self._roles.parameters
            flat_names = [rv.name for rv in own if getattr(rv.owner.op, "name", "") in FLAT_OPS]
        if flat_names:
            check_tails(self.estimate, flat_names)
            self._check_covariances(flat_names)
            check_spreads(self.estimate, flat_names)

    def _check_covariances(self, flat_names: Collection[str]) -> None:
        """Refuse a full covariance of d columns on fewer than 2d + 2 rows, with a free mean."""
        model, observed = self.likelihood.model, self.likelihood.observed
        sizes = {
            name: np.isnan(self.likelihood.fixed.get(name, self._values[name] * np.nan)).sum()
            for name in flat_names
        }
        users = defaultdict(list)
        for rv in model.observed_RVs:
            if rv.name in observed and isinstance(rv.owner.op, pm.MvNormal):
                mean, cov = (
                    tuple(name for name in free_behind(model, [part]) if sizes.get(name))
                    for part in rv.owner.op.dist_params(rv.owner)
                )
                users[cov].append((mean, observed[rv.name]))
        for names, uses in users.items():
            width = uses[0][1].shape[-1]
            rows = sum(data.size // width for _, data in uses)
            least = 2 * width + 1 + len({mean for mean, _ in uses if mean})
            if sum(sizes[name] for name in names) >= width * (width + 1) // 2 and rows < least:
                refuse_flat(list(names), f"too few rows: it needs {least}, and there are {rows}")

    def target(self) -> Target:
        return self._target

    def symmetries(self) -> list[Symmetry]:
        """Return the ways in which components can trade places, at no cost if there are none."""
        return self._target.symmetries if self._mixtures else []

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
        observed, params = self.likelihood.observed, self.estimate.params
        simulated = [self.likelihood.simulate(params | draw, rng) for draw in each_draw(draws)]
        return [self._columns(data) for data in (observed, *simulated)]

    def responsibilities(self, rng: np.random.Generator) -> tuple[Array, Array] | None:
        likelihood = self.likelihood
        point = likelihood.joint_point(likelihood.x_of(self.estimate.peak))
        tables = (
            t for t in likelihood.plan.components.tables(likelihood.joint, point) if t.shape[1] > 1
        )
        return next(
            ((responsibilities_in(table).T, np.ones(table.shape[1])) for table in tables), None
        )

    @cached_property
    def _model(self) -> pm.Model:
        likelihood = self.likelihood
        model = summed_out(likelihood.program) if self._roles.discrete else likelihood.model
        if self.is_flat:
            hidden = [rv.name for rv in self._roles.hidden if rv.name in model.named_vars]
            model = flat(model, latent=hidden, drop=likelihood.dropped)
        return prepared(pinned(snapshot(model, initvals=False), likelihood.fixed))

    @cached_property
    def _values(self) -> Values:
        """Every free variable of the user's model, at or near the ML estimate."""
        model = self.likelihood.model
        values = self.inside()
        if self.likelihood.hidden:
            defaults = initial_values(model)
            modes = {
                variable.name: mode
                for variable, mode in self.estimate.latent
                if variable.name in self.random_effects
            }
            values = defaults | modes | values
        return {rv.name: values[rv.name] for rv in model.free_RVs}

    @cached_property
    def _mixtures(self) -> list[MixtureVariables]:
        return mixture_variables(self.likelihood.model, self._values)

    @cached_property
    def _target(self) -> Target:
        model, likelihood = self._model, self.likelihood
        if not model.free_RVs:
            raise InputError("Every parameter of this fit is fixed, so there is nothing to sample.")
        return Target(
            Evaluator(model, {*self.parameters, *likelihood.dropped, ASSERTIONS}),
            {rv.name: self._values[rv.name] for rv in model.free_RVs},
            self._mixtures,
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


def _written_out(rv: Any) -> str:
    """Write a prior as PyMC does, but with the numbers of its constant arrays."""
    text = str(pm.printing.str_for_dist(rv))
    if "<constant>" in text and isinstance(rv.owner.op, RandomVariable):
        arguments = rv.owner.op.dist_params(rv.owner)
        if not any(map(is_random, arguments)):
            arrays = map(np.squeeze, model_function([], arguments)({}))
            words = (
                f"{x.flat[0]:.3g}" if np.ptp(x) == 0
                else f"[{', '.join(f'{v:.3g}' for v in x)}]" if x.shape[0] == x.size <= 6
                else "…"
                for x in arrays
            )  # fmt: skip
            return f"{rv.name} ~ {text.rpartition(' ~ ')[2].partition('(')[0]}({', '.join(words)})"
    return text.replace("<constant>", "…")
