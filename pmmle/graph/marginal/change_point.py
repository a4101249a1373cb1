"""A change point has as many states as rows, yet running totals sum it out in linear time."""

from typing import Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from pmmle.core.arrays import Array, Values
from pmmle.graph.backend.tensors import Tensor, computed_in, depends_on, operation_name
from pmmle.graph.marginal.enumeration import Enumeration
from pmmle.graph.marginal.integrator import Group
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms


class ChangePoint(Enumeration):
    """A single whole number, which the rows see through one comparison with their times."""

    @classmethod
    def of(cls, density: Terms, roles: Roles, group: Group, point: Values) -> Self | None:
        if len(group.states) != 1 or point[group.variables[0].name].size != 1:
            return None
        [(name, values)], terms = group.states.items(), [density.terms[n] for n in group.terms]
        if (table := _running_totals(density, name, values, terms, point)) is None:
            return None
        n_rows, only = sum(map(np.size, density.at(terms, point))), {name: np.zeros(1, dtype=int)}
        return cls(
            density, group.terms, group.states, {name: values[:, None]}, only, table, [], n_rows
        )


def _running_totals(
    density: Terms, name: str, states: Array, terms: list[Tensor], point: Values
) -> Tensor | None:
    """Return the table (states, 1) if the rows see the variable through one comparison alone."""
    hidden = density.free[name]
    rows = [term for term in terms if term.ndim]
    found = _comparison(density, hidden, rows)
    if found is None:
        return None
    test, times = found
    [times] = density.at([times.ravel()], point)
    sides = [
        graph_replace(
            rows, {test: test.type.filter_variable(np.full(times.shape, side))}, strict=False
        )
        for side in (True, False)
    ]
    if depends_on(sides[0], [hidden]) or any(
        np.shape(r) != times.shape for r in density.at(rows, point)
    ):
        return None

    # In order of time, the comparison holds for a first or for a last run of rows.
    op, hidden_first = operation_name(test), depends_on(test.owner.inputs[:1], [hidden])
    early_true = (op in ("GT", "GE")) == hidden_first
    ties_early = (op in ("GE", "LE")) == early_true
    order = np.argsort(times, kind="stable")
    split = np.searchsorted(times[order], states, side="right" if ties_early else "left")
    early, late = (sum(side[1:], side[0])[order] for side in (sides if early_true else sides[::-1]))
    before = pt.concatenate([pt.zeros(1), early.cumsum()])
    after = pt.concatenate([late[::-1].cumsum()[::-1], pt.zeros(1)])
    scalars = sum((term for term in terms if not term.ndim), pt.zeros(()))
    prior = pt.vectorize(
        lambda state: graph_replace(scalars, {hidden: state}, strict=False), "()->()"
    )
    table = before[split] + after[split] + prior(pt.as_tensor(states.astype(hidden.dtype)))

    # That takes each row to see only its own comparison. Check it against the model itself.
    [values] = density.at([table], point)
    direct = density.function([hidden], [sum(term.sum() for term in terms)], point)
    tried = np.unique(np.linspace(0, len(states) - 1, 9).astype(int))
    truth = [direct(np.array(states[k], hidden.dtype))[0] for k in tried]
    return table[:, None] if np.allclose(values[tried], truth, rtol=1e-9, atol=0) else None


def _comparison(density: Terms, hidden: Tensor, rows: list[Tensor]) -> tuple[Tensor, Tensor] | None:
    """Find the first comparison of the variable with a vector of constants, and that vector."""
    inputs = [*density.free.values(), *density.data.values()]
    for test in (v for v in computed_in(rows, "LT", "LE", "GT", "GE") if v.ndim == 1):
        for own, times in test.owner.inputs, test.owner.inputs[::-1]:
            if own.owner and own.owner.inputs == [hidden] and not depends_on([times], inputs):
                return test, times
    return None
