"""One loaded die: the probability of each face is its share of the rolls."""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
x = rng.choice(6, p=[0.1, 0.1, 0.15, 0.15, 0.2, 0.3], size=200)

with pm.Model(coords={"face": range(1, 7)}) as model:
    p = pm.Dirichlet("p", np.ones(6), dims="face")
    pm.Categorical("x", p, observed=x)

formula = {"p": np.bincount(x, minlength=6) / len(x)}
