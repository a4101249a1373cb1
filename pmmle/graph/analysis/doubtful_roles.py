"""Parameters without an estimate that the user may not have meant as parameters at all."""

from collections.abc import Iterator

import numpy as np

from pmmle.core.arrays import Values
from pmmle.core.verdict import UNBOUNDED, UNIDENTIFIED
from pmmle.graph.backend.tensors import distribution_name, parents_of
from pmmle.graph.program import Program
from pmmle.graph.reading.noncentred import MANY
from pmmle.graph.reading.walks import FIRST


def role_cautions(program: Program, status: Values) -> Iterator[str]:
    """Explain a walk's first value beside an intercept, and a long vector such as abilities."""
    for walk in program.walks.values():
        if (status[first := FIRST.format(walk)] == UNIDENTIFIED).any():
            yield (
                f"{first} is the first value of {walk}, and a parameter: its init_dist is a prior. "
                f"Beside an intercept, hold it with fixed={{{first!r}: 0}}."
            )
    hidden = [program.walks.get(rv.name, rv.name) for rv in program.roles.continuous]
    for rv in program.roles.parameters if program.options.latent is None else ():
        is_fixed = (
            not parents_of(program.model, rv.owner.inputs) and distribution_name(rv) == "normal"
        )
        if is_fixed and np.isin(status[rv.name], [UNBOUNDED, UNIDENTIFIED]).sum() >= MANY:
            yield (
                f"The distribution of {rv.name} was taken for a prior. If it is part of the model, "
                f"as that of abilities is, pass latent={[*hidden, rv.name]!r}."
            )
