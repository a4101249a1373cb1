"""Families of distributions: closed forms, mixtures of them, and their likelihood."""

from pmmle.families.binomial import Bernoulli, Binomial
from pmmle.families.categorical import Categorical, Multinomial
from pmmle.families.family import Family
from pmmle.families.independent import Independent
from pmmle.families.mixture import Mixture
from pmmle.families.mvnormal import MvNormal
from pmmle.families.normal import Normal
from pmmle.families.rates import Exponential, Poisson
from pmmle.families.solving import em_steps, solve_family

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Exponential",
    "Family",
    "Independent",
    "Mixture",
    "Multinomial",
    "MvNormal",
    "Normal",
    "Poisson",
    "em_steps",
    "solve_family",
]
