"""Families of distributions, one in each file."""

from pmmle.families.base.family import Family
from pmmle.families.binomial import Bernoulli, Binomial
from pmmle.families.categorical import Categorical
from pmmle.families.exponential import Exponential
from pmmle.families.independent import Independent
from pmmle.families.multinomial import Multinomial
from pmmle.families.mv_normal import MvNormal
from pmmle.families.normal import Normal
from pmmle.families.poisson import Poisson

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Exponential",
    "Family",
    "Independent",
    "Multinomial",
    "MvNormal",
    "Normal",
    "Poisson",
]
