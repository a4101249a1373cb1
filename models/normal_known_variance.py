"""A normal distribution with known variance: the estimate of the mean is the average."""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
sigma = 2.0
x = rng.normal(5.0, sigma, size=50)

with pm.Model() as model:
    mu = pm.Normal("mu", 0, 10)
    pm.Normal("x", mu, sigma, observed=x)

formula = {"mu": x.mean()}
