"""The fit of a family, or of a mixture of one, as the subject of a comparison."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pmmle.bayes.propriety import check_tails
from pmmle.bayes.subject import MOST_COLUMNS, MOST_ROWS, RowDensities, Subject
from pmmle.core.arrays import Array, Values, each_draw
from pmmle.core.errors import InputError
from pmmle.inference.estimate import Estimate
from pmmle.mixtures.on_rows import OnRows, likelihood_on
from pmmle.mixtures.posterior import exact_draws, posterior_of, prior_of
from pmmle.mixtures.simulation import as_table

if TYPE_CHECKING:
    from pmmle.bayes.symmetry import Symmetry
    from pmmle.bayes.target import Target


class FamilySubject(Subject):
    """PyMC is loaded only if there is no conjugate form, or if NUTS is asked for."""

    def __init__(self, estimate: Estimate, prior: Any) -> None:
        super().__init__(estimate, prior)
        assert isinstance(estimate.likelihood, OnRows)
        self.likelihood, self.bound = estimate.likelihood, estimate.likelihood.bound
        self._prior = prior_of(self.likelihood, estimate.peak, prior)

    def describe_prior(self) -> list[str]:
        return list(self._prior.describe())

    def check_proper(self) -> None:
        if self.is_flat:
            posterior_of(self.likelihood, self._prior)
            check_tails(self.estimate, self.estimate.params)

    def exact_draws(self, count: int, rng: np.random.Generator) -> Values | None:
        return exact_draws(self.likelihood, self._prior, count, rng)

    def target(self) -> Target:
        from pmmle.bayes.evaluator import Evaluator
        from pmmle.bayes.symmetry import MixtureVariables
        from pmmle.bayes.target import Target
        from pmmle.graph.from_family import family_model, start_of

        model = family_model(self.likelihood, self._prior, fold=True)
        if not model.free_RVs:
            raise InputError("Every parameter of this fit is known, so there is nothing to sample.")
        names, count = {rv.name for rv in model.free_RVs}, self.bound.n_components
        mixtures = [MixtureVariables(count, {"w"}, names - {"w"})] if count > 1 else []
        return Target(Evaluator(model, names), start_of(self.bound, self.inside()), mixtures)

    def reordered(self, symmetry: Symmetry, order: Array) -> Values:
        return {name: values[order] for name, values in self.estimate.params.items()}

    def row_densities(self, draws: Values, rng: np.random.Generator) -> RowDensities | str:
        draws = self.unescaped(draws)
        rows = self.likelihood.data.sample(MOST_ROWS, rng)
        weights = rows.block().weights * (self.likelihood.n_obs / rows.n_obs)

        def densities(params: Values) -> Array:
            return np.asarray(self.bound.row_densities(self.bound.adopt(params), rows))

        values = np.array([densities(params) for params in each_draw(draws)])
        if rows.n_rows == self.likelihood.data.n_rows:
            return RowDensities(values, weights)
        centre = {name: draw.mean(axis=0) for name, draw in draws.items()}
        whole = self.likelihood.value(self.likelihood.coordinates(centre))
        return RowDensities(values, weights, whole - float(weights @ densities(centre)))

    def replicates(self, draws: Values, rng: np.random.Generator) -> list[Values]:
        draws = self.unescaped(draws)
        # Evenly spaced marks on the running weight turn any weights into whole rows.
        rows = self.likelihood.data.sample(MOST_ROWS, rng)
        size = int(np.clip(round(rows.n_obs), 1, MOST_ROWS))
        rows = rows.at_weight((np.arange(size) + 0.5) * (rows.n_obs / size))
        few, block = likelihood_on(self.bound, rows), rows.block()
        observed, repeats = as_table(self.bound.schema, block.values), block.weights
        filled = np.ravel((rows.block().values != 0).mean(axis=0))
        chosen = np.sort(np.argsort(np.abs(filled - 0.5), kind="stable")[:MOST_COLUMNS])
        return [
            self._columns(observed, chosen, repeats.astype(int)),
            *(self._columns(few.simulate(params, rng), chosen) for params in each_draw(draws)),
        ]

    def responsibilities(self, rng: np.random.Generator) -> tuple[Array, Array] | None:
        if self.bound.n_components == 1 or self.estimate.loglik == np.inf:
            return None
        rows = self.likelihood.data.sample(MOST_ROWS, rng)
        shares = self.bound.row_responsibilities(self.bound.adopt(self.estimate.params), rows)
        return shares, rows.block().weights

    def _columns(self, table: Any, chosen: Array, repeats: Any = 1) -> Values:
        """Return the observed cells of some columns, under the names that the user gave them."""
        schema = self.bound.schema
        is_sparse = hasattr(table, "toarray")
        frame = pd.DataFrame(table.tocsc()[:, chosen].toarray() if is_sparse else table)
        columns = {}
        for place, j in enumerate(chosen):
            name = schema.names[j] if schema.named else "data" if schema.flat else f"column {j}"
            cells = frame.iloc[:, place if is_sparse else j].repeat(repeats).dropna()
            columns[str(name)] = cells.infer_objects().to_numpy()
        return columns
