"""Summing discrete hidden variables out exactly.

The rows and the hidden elements fall into independent groups. Giving all groups their k-th state
at once yields every group's k-th term, so the cost is rows times states.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import graph_replace, vectorize_graph
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import FitError, InputError, listing
from pmmle.core.variables import Labelled, value_dim
from pmmle.graph.backend.compiling import without_c
from pmmle.graph.backend.dependence import owners
from pmmle.graph.backend.derivatives import Marginal
from pmmle.graph.backend.rewrites import tidy
from pmmle.graph.backend.tensors import Tensor
from pmmle.graph.marginal.integrator import AtEstimates, Group, Integrator
from pmmle.graph.reading.labels import describe
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms

# States times rows. Arrays of this many cells take 240 MB each.
MOST_CELLS = 30_000_000


@dataclass
class Enumeration(Integrator):
    """Discrete variables that share rows, with every joint state of each of their groups.

    Attributes
    ----------
    states : dict
        The values that each variable can take.
    assignments : dict
        Each variable in each joint state: (states, elements), or (states, 1) if all are alike.
    groups : dict
        The group of each variable's elements.
    table : tensor (states, groups)
        The log density of each group's rows and hidden values.
    rest : list of tensors
        The rows that no hidden element reaches.
    """

    density: Terms
    replaces: list[str]
    states: Values
    assignments: Values
    groups: Values
    table: Tensor
    rest: list[Tensor]
    cells: int = 0

    def __post_init__(self) -> None:
        self.hidden, self.terms = list(self.states), [pt.logsumexp(self.table, axis=0), *self.rest]

    @classmethod
    def of(cls, density: Terms, roles: Roles, group: Group, point: Values) -> Self | None:
        if not (states := group.states):
            return None
        terms, sizes = (
            [density.terms[name] for name in group.terms],
            {n: point[n].size for n in states},
        )
        n_rows = sum(np.size(values) for values in density.at(terms, point))
        _check_size(list(states), prod(len(values) for values in states.values()), n_rows)
        owner = {
            name: owners(_row_function(density, terms, name, point), states[name], size)
            for name, size in sizes.items()
        }
        linked = _link(owner, sizes, n_rows)
        # Where elements are tangled, each gets a state of its own and all rows form one group.
        slots = dict.fromkeys(states, 1) if linked else sizes
        row_group, groups = linked or (
            np.zeros(n_rows, int),
            {n: np.zeros(s, int) for n, s in sizes.items()},
        )
        lengths = [len(states[name]) for name in states for _ in range(min(slots[name], 64))]
        _check_size(list(states), prod(lengths), n_rows)
        grid = np.split(
            np.indices(lengths).reshape(len(lengths), -1), np.cumsum(list(slots.values()))
        )
        assignments = {name: states[name][own.T] for name, own in zip(states, grid, strict=False)}

        stacks = {
            name: pt.broadcast_to(values, (len(values), sizes[name])).reshape(
                (-1, *point[name].shape)
            )
            for name, values in assignments.items()
        }
        count = 1 + max(own.max() for own in groups.values())
        table, rest = _by_group(_stacked_rows(density, terms, stacks), row_group, count)
        for name, own in groups.items():
            # A group without this variable would count each of its states once.
            absent = ~np.isin(np.arange(count), own)
            table = table - absent * np.log(len(states[name])) if absent.any() else table
        return cls(
            density, group.terms, states, assignments, groups, table, rest, prod(lengths) * n_rows
        )

    def method(self, marginal: Marginal) -> str:
        return "Summed out exactly: {}."

    def estimates(self, at: AtEstimates, roles: Roles) -> Labelled:
        [table], found = at([self.table]), []
        for name, states in self.states.items():
            variable = describe(self.density.model, name, self.density.free[name].type.shape)
            variable = replace(
                variable, coords={**variable.coords, value_dim(name): states.tolist()}
            )
            found.append((variable, self._probabilities(name, table).reshape(variable.shape)))
        return found

    def check(self, at: AtEstimates, marginal: Marginal, x: Array) -> None:
        """If the groups are independent here too, any hidden values have the table's density."""
        table, *rest = at([self.table, *self.rest])
        state = (table + np.random.default_rng(0).gumbel(size=table.shape)).argmax(axis=0)
        values = {}
        expected = table[state, np.arange(len(state))].sum() + sum(rows.sum() for rows in rest)
        for name, group in self.groups.items():
            hole = self.density.free[name]
            every = np.broadcast_to(self.assignments[name], (len(table), len(group)))
            chosen = every[state[group], np.arange(len(group))].reshape(hole.type.shape)
            values[hole] = hole.type.make_constant(chosen.astype(hole.dtype))
            expected += (len(state) - len(set(group))) * np.log(len(self.states[name]))
        terms = graph_replace([self.density.terms[name] for name in self.replaces], values)
        if not np.isclose(sum(term.sum() for term in at(terms)), expected, rtol=1e-8, atol=1e-6):
            raise FitError(
                f"{listing(map(repr, self.states))} cannot be summed out: at the estimates, rows "
                "depend on hidden elements that they did not depend on at the start. Give the "
                "parameters an initval nearer the answer."
            )

    def _probabilities(self, name: str, table: Array) -> Array:
        """Return the posterior of one variable's elements, given the table's values."""
        weights = np.exp(table - table.max(axis=0))[:, self.groups[name]]
        posterior = np.zeros((weights.shape[1], len(self.states[name])))
        places = np.broadcast_to(self.assignments[name] - self.states[name][0], weights.shape)
        np.add.at(posterior, (np.arange(len(posterior)), places), weights / weights.sum(axis=0))
        return posterior


def _check_size(names: list[str], n_states: int, n_rows: int) -> None:
    if n_states * n_rows > MOST_CELLS:
        raise InputError(
            f"{listing(map(repr, names))} cannot be summed out: the joint states times the rows "
            f"pass the limit of {MOST_CELLS:,}. A chain of dependent discrete variables does that, "
            "as in a hidden Markov model. Let each row depend on one element of each variable, "
            "or write the marginal likelihood yourself as a Potential."
        )


def _stacked_rows(density: Terms, terms: list[Tensor], stacks: dict[str, Tensor]) -> Tensor:
    """Return all rows' log densities (states, rows) for stacks of the variables' values."""
    replacements = {density.free[n]: s.astype(density.free[n].dtype) for n, s in stacks.items()}
    with without_c():
        stacked = vectorize_graph(tidy([term.ravel() for term in terms]), replacements)
    count = next(iter(stacks.values())).shape[0]
    return pt.concatenate([pt.broadcast_to(t, (count, t.shape[-1])) for t in stacked], axis=1)


def _row_function(
    density: Terms, terms: list[Tensor], name: str, point: Values
) -> Callable[[Array], Array]:
    hidden = density.free[name]
    stack = pt.tensor(dtype=hidden.dtype, shape=(None, *hidden.type.shape))
    function = density.function([stack], [_stacked_rows(density, terms, {name: stack})], point)
    return lambda values: function(values.reshape(-1, *point[name].shape).astype(hidden.dtype))[0]


def _link(
    owner: dict[str, Array | None], sizes: dict[str, int], n_rows: int
) -> tuple[Array, Values] | None:
    """Return the groups of rows (-1 for none) and elements; None if one has two of a variable."""
    offsets = np.cumsum([n_rows, *sizes.values()])
    pairs = []
    for offset, index in zip(offsets, owner.values(), strict=False):
        if index is None:
            return None
        pairs.append(np.stack([np.flatnonzero(index >= 0), offset + index[index >= 0]]))
    edges = np.hstack(pairs)
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(offsets[-1], offsets[-1]))
    labels = connected_components(graph, directed=False)[1]
    known, own = np.unique(labels[n_rows:], return_inverse=True)
    groups = dict(zip(sizes, np.split(own, offsets[1:] - n_rows), strict=False))
    if any(len(np.unique(group)) < len(group) for group in groups.values()):
        return None
    place = np.searchsorted(known, labels[:n_rows]).clip(max=len(known) - 1)
    return np.where(known[place] == labels[:n_rows], place, -1), groups


def _by_group(rows: Tensor, row_group: Array, count: int) -> tuple[Tensor, list[Tensor]]:
    """Add up each group's rows, and set apart those of no group."""
    inside = np.flatnonzero(row_group >= 0)
    rest = [rows[0, np.flatnonzero(row_group < 0)]] if len(inside) < len(row_group) else []
    if np.array_equal(row_group, np.arange(len(row_group)) % count) and not len(row_group) % count:
        return rows.reshape((rows.shape[0], -1, count)).sum(axis=1), rest
    return pt.zeros((rows.shape[0], count))[:, row_group[inside]].inc(rows[:, inside]), rest
