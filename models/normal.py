"""A normal distribution: the average, and the mean squared deviation with divisor n."""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
x = rng.normal(5.0, 2.0, size=50)

with pm.Model() as model:
    mu = pm.Normal("mu", 0, 10)
    sigma = pm.HalfNormal("sigma", 10)
    pm.Deterministic("variance", sigma**2)
    pm.Normal("x", mu, sigma, observed=x)

formula = {"mu": x.mean(), "variance": np.mean((x - x.mean()) ** 2)}
