"""Independent binary features, such as pixels: each probability is the share of ones."""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
x = rng.binomial(1, [0.1, 0.3, 0.5, 0.7, 0.9], size=(100, 5))

with pm.Model(coords={"pixel": range(5)}) as model:
    p = pm.Beta("p", 1, 1, dims="pixel")
    pm.Bernoulli("x", p, observed=x)

formula = {"p": x.mean(axis=0)}
