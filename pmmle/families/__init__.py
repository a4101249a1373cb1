"""Families of distributions, one in each file."""

from pmmle.families.beta import Beta
from pmmle.families.binomial import Bernoulli, Binomial
from pmmle.families.categorical import Categorical
from pmmle.families.exponential import Exponential
from pmmle.families.gamma import Gamma
from pmmle.families.independent import Independent
from pmmle.families.multinomial import Multinomial
from pmmle.families.mv_normal import MvNormal
from pmmle.families.mv_student_t import MvStudentT
from pmmle.families.negative_binomial import NegativeBinomial
from pmmle.families.normal import Normal
from pmmle.families.poisson import Poisson
from pmmle.families.student_t import StudentT

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Exponential",
    "Gamma",
    "Independent",
    "Multinomial",
    "MvNormal",
    "MvStudentT",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
]
