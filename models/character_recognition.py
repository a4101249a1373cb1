"""Handwritten digits as 64 binary pixels: per digit, the share of images with each pixel on.

A new image goes to the digit with the largest prior × probability of its pixels. The images of
a digit enter only through their counts, so 640 Binomials stand for 115,008 single pixels.
"""

import numpy as np
import pymc as pm
from sklearn.datasets import load_digits

digits = load_digits()
x, y = digits.data >= 8, digits.target
images = np.bincount(y)
pixels_on = np.array([x[y == digit].sum(axis=0) for digit in range(10)])

with pm.Model(coords={"digit": range(10), "pixel": range(64)}) as model:
    prior = pm.Dirichlet("prior", np.ones(10), dims="digit")
    p = pm.Beta("p", 1, 1, dims=("digit", "pixel"))
    pm.Multinomial("images", len(y), prior, observed=images, dims="digit")
    pm.Binomial("pixels_on", images[:, None], p, observed=pixels_on, dims=("digit", "pixel"))

formula = {"prior": images / len(y), "p": pixels_on / images[:, None]}
