"""The Bayesian answer to the question that a fit answered by maximum likelihood."""

from pmmle.bayes.comparing import compare_bayes
from pmmle.bayes.comparison import Comparison

__all__ = ["Comparison", "compare_bayes"]
