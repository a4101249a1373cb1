"""A multivariate normal with known covariance: the average, whatever the covariance."""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
cov = np.array([[2.0, 1.2], [1.2, 1.0]])
x = rng.multivariate_normal([1.0, -2.0], cov, size=50)

with pm.Model(coords={"feature": ["a", "b"]}) as model:
    mu = pm.Normal("mu", 0, 10, dims="feature")
    pm.MvNormal("x", mu, cov, observed=x)

formula = {"mu": x.mean(axis=0)}
