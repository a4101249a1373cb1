"""What a fit says about its hidden variables."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from pytensor.graph.replace import graph_replace

from pmmle.core.arrays import Array
from pmmle.core.errors import FitError, listing
from pmmle.core.variables import Variable, point_estimates, value_dim
from pmmle.graph.backend.models import central_values
from pmmle.graph.backend.tensors import Tensor
from pmmle.graph.derivatives import Joint
from pmmle.graph.reading.labels import describe
from pmmle.graph.reading.roles import is_imputed
from pmmle.graph.reading.terms import uses

if TYPE_CHECKING:
    from pmmle.graph.program import Program


def describe_likelihood(program: Program) -> tuple[str, ...]:
    """Say how the hidden variables were removed."""
    roles, notes = program.roles, []
    if roles.discrete:
        notes.append(f"Summed out exactly: {listing(rv.name for rv in roles.discrete)}.")
    if roles.continuous:
        names = listing(rv.name for rv in roles.continuous)
        notes.append(
            f"Integrated out exactly: {names}."
            if program.structure.quadratic
            else f"The likelihood is approximate: Laplace's method integrated out {names}."
        )
    return tuple(notes)


def _at(program: Program, joint: Joint, point: Array, graphs: list[Tensor]) -> list[Array]:
    return joint.run(program.derivatives.compile([], program.in_joint(graphs)), point)


def read_hidden(program: Program, joint: Joint, point: Array) -> list[tuple[Variable, Array]]:
    """Return the modes, what is derived from them, the probabilities, and the imputed cells."""
    model, roles, density = program.model, program.roles, program.density
    modes = {rv.name: density.free[rv.name] for rv in roles.continuous}
    for name, graph in density.derived.items():
        if uses([graph], density, roles.continuous) and not uses([graph], density, roles.discrete):
            modes[name] = graph
    tables = [enumeration.table for enumeration in program.enumerations]
    values = _at(program, joint, point, [*tables, *modes.values()])
    estimates = [
        (describe(model, name, np.shape(mode)), mode)
        for name, mode in zip(modes, values[len(tables) :], strict=True)
    ]
    for enumeration, table in zip(program.enumerations, values, strict=False):
        for name, states in enumeration.states.items():
            variable = describe(model, name, program.start[name].shape)
            variable = replace(
                variable, coords={**variable.coords, value_dim(name): states.tolist()}
            )
            estimates.append(
                (variable, enumeration.probabilities(name, table).reshape(variable.shape))
            )
    return estimates + _imputed(program, joint, point, estimates)


def _imputed(
    program: Program, joint: Joint, point: Array, estimates: list[tuple[Variable, Array]]
) -> list[tuple[Variable, Array]]:
    """Put each missing cell that the likelihood leaves out at the centre of its distribution."""
    model, roles = program.model, program.roles
    cells = [rv.name for rv in roles.idle if is_imputed(model, rv)]
    if not cells:
        return []
    values = joint.run(program.natural, point[: program.parameters.space.size])
    known = {
        name: x for name, x in zip(program.outputs, values, strict=True) if name in program.start
    }
    known |= {v.name: x for v, x in point_estimates(estimates, program.start)}
    centres = central_values(model, known)
    return [(describe(model, name, centres[name].shape), centres[name]) for name in cells]


def check_sums(program: Program, joint: Joint, point: Array) -> None:
    """Make sure that the groups, found at the start, are independent at the estimates too.

    If they are, the model's own log density at any hidden values is a sum from the table.
    """
    density = program.density
    for enumeration in program.enumerations:
        table, *rest = _at(program, joint, point, [enumeration.table, *enumeration.rest])
        state = (table + np.random.default_rng(0).gumbel(size=table.shape)).argmax(axis=0)
        values, expected = (
            {},
            table[state, np.arange(len(state))].sum() + sum(r.sum() for r in rest),
        )
        for name, group in enumeration.groups.items():
            hole = density.free[name]
            every = np.broadcast_to(enumeration.assignments[name], (len(table), len(group)))
            chosen = every[state[group], np.arange(len(group))].reshape(hole.type.shape)
            values[hole] = hole.type.make_constant(chosen.astype(hole.dtype))
            expected += (len(state) - len(set(group))) * np.log(len(enumeration.states[name]))
        terms = graph_replace([density.terms[name] for name in enumeration.replaces], values)
        direct = sum(term.sum() for term in _at(program, joint, point, terms))
        if not np.isclose(direct, expected, rtol=1e-8, atol=1e-6):
            raise FitError(
                f"{listing(map(repr, enumeration.states))} cannot be summed out: at the estimates, "
                "rows depend on hidden elements that they did not depend on at the start. Give the "
                "parameters an initval nearer the answer."
            )
