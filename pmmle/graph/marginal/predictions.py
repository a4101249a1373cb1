"""Draws of a model's predictions: the hidden variables on which no data depend."""

import numpy as np
import pymc as pm
from pytensor.graph.replace import graph_replace

from pmmle.core.arrays import Values
from pmmle.graph.backend.compiling import PYTHON_MODE, without_c
from pmmle.graph.backend.tensors import like, plain
from pmmle.graph.reading.terms import Terms


def predictions(density: Terms, sample: Values, draws: int, rng: np.random.Generator) -> Values:
    """Draw the free variables that `sample` lacks, once for each of its draws; NaN on failure."""
    model = density.model
    names = [name for name in density.free if name not in sample]
    if not names:
        return {}
    given = {name: hole for name, hole in density.free.items() if name in sample}
    inputs = {model[name]: like(model[name], v) for name, v in (given | density.data).items()}
    graphs = graph_replace([plain(model[name]) for name in names], inputs, strict=False)
    holes, drawn = [*given.values(), *density.data.values()], []
    with without_c():
        seed = int(rng.integers(2**62))
        function = pm.compile(holes, graphs, seed, PYTHON_MODE, on_unused_input="ignore")
        for k in range(draws):
            values = [np.asarray(sample[name][k], hole.dtype) for name, hole in given.items()]
            try:
                drawn.append(function(*values, *density.observed.values()))
            except (NotImplementedError, ValueError):
                drawn.append([np.full(density.free[name].type.shape, np.nan) for name in names])
    return dict(zip(names, map(np.array, zip(*drawn, strict=True)), strict=True))
