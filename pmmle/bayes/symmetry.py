"""Mixture labels: finding how a model's components can trade places, and undoing it in draws.

The graph only suggests which variables belong to the components. A suggestion is accepted when
permuting them leaves the likelihood unchanged, and is exchangeable when the prior is too.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.mixture import MixtureRV

from pmmle.bayes.evaluator import Evaluator, free_behind
from pmmle.core.arrays import Array, Values
from pmmle.graph.backend.compiling import model_function
from pmmle.mixtures.matching import best_order

MOST_GUESSES = 256
RELABELLING_ROUNDS = 3


@dataclass(frozen=True)
class Axis:
    """A variable with the components along one axis. Each part stacks to (draws, components, …)."""

    name: str
    axis: int

    def stack(self, draws: Values) -> Array:
        return np.moveaxis(draws[self.name], self.axis + 1, 1)

    def unstack(self, stacked: Array) -> Values:
        return {self.name: np.moveaxis(stacked, 1, self.axis + 1)}


@dataclass(frozen=True)
class Siblings:
    """One variable for each component, such as ``mu_a`` and ``mu_b``."""

    names: tuple[str, ...]

    def stack(self, draws: Values) -> Array:
        return np.stack([draws[name] for name in self.names], axis=1)

    def unstack(self, stacked: Array) -> Values:
        return {name: stacked[:, k] for k, name in enumerate(self.names)}


@dataclass(frozen=True)
class Complement:
    """The weight of one of two components."""

    name: str

    def stack(self, draws: Values) -> Array:
        return np.stack([draws[self.name], 1 - draws[self.name]], axis=1)

    def unstack(self, stacked: Array) -> Values:
        return {self.name: stacked[:, 0]}


type Exchangeable = Axis | Siblings | Complement


@dataclass(frozen=True)
class Symmetry:
    """The parts that move together when `count` components are renumbered."""

    count: int
    parts: tuple[Exchangeable, ...]
    exchangeable: bool = False

    def permute(self, values: Values, order: Array) -> Values:
        """Put the component ``order[k]`` in place k, in those parts that `values` holds."""
        held = [part for part in self.parts if _names(part) <= values.keys()]
        return _first(replace(self, parts=tuple(held))._permute_each(_batch(values), order[None]))

    def order(self, values: Values, reference: Values) -> Array:
        """Return the order of the components of `values` that is nearest to `reference`."""
        features, target = self._features(_batch(values)), self._features(_batch(reference))
        return np.asarray(
            best_order(features[0], target[0], np.vstack([features, target]).std((0, 1)))
        )

    def relabel(self, draws: Values, reference: Values) -> Values:
        """Give each draw the labels that bring it nearest to `reference`.

        Only labels move, so peaks that differ in more than labels stay apart.
        """
        features, target = self._features(draws), self._features(_batch(reference))
        variance = features.var(axis=(0, 1))
        for _ in range(RELABELLING_ROUNDS):
            # Later rounds measure in spread within components, so the telling features weigh most.
            orders = best_order(features, target[0], np.sqrt(variance))
            aligned = np.take_along_axis(features, orders[..., None], axis=1)
            variance = np.mean((aligned - target) ** 2, axis=(0, 1))
        return self._permute_each(draws, orders)

    def _permute_each(self, draws: Values, orders: Array) -> Values:
        moved = dict(draws)
        for part in self.parts:
            moved |= part.unstack(part.stack(draws)[np.arange(len(orders))[:, None], orders])
        return moved

    def _features(self, draws: Values) -> Array:
        stacks = [part.stack(draws) for part in self.parts]
        return np.concatenate([stack.reshape(len(stack), self.count, -1) for stack in stacks], 2)


@dataclass(frozen=True)
class MixtureVariables:
    """What the graph says of one mixture.

    Attributes
    ----------
    weights, components : names
        The free variables behind its weights, and behind its components.
    """

    count: int
    weights: Collection[str]
    components: Collection[str]
    siblings: tuple[Siblings, ...] = ()


def mixture_variables(model: pm.Model, values: Values) -> list[MixtureVariables]:
    """List the mixtures of `model`: each ``pm.Mixture``, and each hidden class label."""
    mixtures = []
    for rv in model.basic_RVs:
        op = rv.owner.op
        if isinstance(op, MixtureRV):
            _, weights, *components = rv.owner.inputs
            behind = [free_behind(model, [component]) for component in components]
        elif rv in model.free_RVs and isinstance(op, pm.Categorical | pm.Bernoulli):
            (weights,) = op.dist_params(rv.owner)
            observed = free_behind(model, model.observed_RVs)
            behind = [[name for name in observed if name not in free_behind(model, [rv])]]
        else:
            continue
        count = 2 if isinstance(op, pm.Bernoulli) else _last_length(model, weights, values)
        names = {name for names in behind for name in names}
        mixtures.append(
            MixtureVariables(count, free_behind(model, [weights]), names, _siblings(behind, values))
        )
    return [mixture for mixture in mixtures if mixture.count > 1]


def find_symmetries(
    evaluator: Evaluator, mixtures: Sequence[MixtureVariables], values: Values
) -> list[Symmetry]:
    """Return the symmetry of each mixture that has one. `values` lie inside the support."""
    if not mixtures:
        return []
    values = _generic(evaluator, values)
    height = evaluator.log_likelihood(values)
    found = []
    for mixture in mixtures:
        # A swap and a rotation generate every permutation.
        orders = np.array([1, 0, *range(2, mixture.count)]), np.roll(np.arange(mixture.count), 1)
        for guess in itertools.islice(_guesses(evaluator.model, mixture, values), MOST_GUESSES):
            images = [guess.permute(values, order) for order in orders]
            if all(
                evaluator.allows(v) and _same(evaluator.log_likelihood(v), height) for v in images
            ):
                prior = evaluator.log_prior(values)
                exchangeable = all(_same(evaluator.log_prior(image), prior) for image in images)
                found.append(replace(guess, exchangeable=exchangeable))
                break
    return list(dict.fromkeys(found))


def _guesses(model: pm.Model, mixture: MixtureVariables, values: Values) -> Iterator[Symmetry]:
    """Yield ways in which the variables might move, the likeliest first."""
    paired = {name for siblings in mixture.siblings for name in _names(siblings)}
    names = [
        rv.name
        for rv in model.free_RVs
        if rv.name in {*mixture.weights, *mixture.components} - paired
        and rv.dtype.startswith("float")
    ]
    dims = {name: model.named_vars_to_dims.get(name, ()) for name in names}
    by_dim = (
        [Axis(name, dims[name].index(dim)) for name in names if dim in dims[name]]
        for dim in dict.fromkeys(dim for name in names for dim in dims[name] if dim)
    )
    by_shape = itertools.product(*(_ways_to_move(name, values[name], mixture) for name in names))
    for choice in itertools.chain(by_dim, by_shape):
        parts = [part for part in choice if part is not None]
        fits = all(part.stack(_batch(values)).shape[1] == mixture.count for part in parts)
        # Weights alone can be symmetric through an accident of the data.
        if fits and (paired or any(part.name in mixture.components for part in parts)):
            yield Symmetry(mixture.count, (*mixture.siblings, *parts))


def _ways_to_move(
    name: str, value: Array, mixture: MixtureVariables
) -> list[Axis | Complement | None]:
    axes = [Axis(name, axis) for axis, length in enumerate(value.shape) if length == mixture.count]
    flips = [Complement(name)] if mixture.count == 2 and name in mixture.weights else []
    return [*axes, *flips, None]


def _siblings(behind: list[list[str]], values: Values) -> tuple[Siblings, ...]:
    """Pair off the variables that belong to one component each, if their shapes correspond."""
    everyone = [name for names in behind for name in names]
    own = [[name for name in names if everyone.count(name) == 1] for names in behind]
    shapes = {tuple(np.shape(values.get(name, 0)) for name in names) for names in own}
    if len(own) == 1 or len(shapes) > 1:
        return ()
    return tuple(Siblings(names) for names in zip(*own, strict=True))


def _last_length(model: pm.Model, weights: Any, values: Values) -> int:
    known = [rv for rv in model.free_RVs if rv.name in values]
    return int(weights.type.shape[-1] or model_function(known, [weights.shape[-1]])(values)[0])


def _generic(evaluator: Evaluator, values: Values) -> Values:
    """Nudge `values`, so that no two components coincide and no symmetry is an accident."""
    rng = np.random.default_rng(0)
    point = evaluator.point(values)
    for name, y in point.items():
        if y.dtype.kind == "f":
            reach = np.where(y == 0, 1, np.minimum(np.abs(y), 1))
            point[name] = y + 0.1 * reach * rng.standard_normal(y.shape)
    return evaluator.values(point)


def _names(part: Exchangeable) -> set[str]:
    return set(part.names) if isinstance(part, Siblings) else {part.name}


def _same(a: float, b: float) -> bool:
    return bool(np.isfinite(a) and np.isclose(a, b, rtol=1e-11, atol=1e-9))


def _batch(values: Values) -> Values:
    return {name: np.asarray(value)[None] for name, value in values.items()}


def _first(draws: Values) -> Values:
    return {name: draw[0] for name, draw in draws.items()}
