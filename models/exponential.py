"""Waiting times with density θ exp(−θx): the estimate of θ is one over the average."""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
x = rng.exponential(1 / 0.5, size=50)

with pm.Model() as model:
    theta = pm.Gamma("theta", alpha=1, beta=0.1)
    pm.Exponential("x", theta, observed=x)

formula = {"theta": 1 / x.mean()}
