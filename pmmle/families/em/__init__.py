"""EM for any family: the step, its acceleration, and the search over many starts."""

from pmmle.families.em.step import NEGLIGIBLE, Chart, Expectation, expect, maximise

__all__ = ["NEGLIGIBLE", "Chart", "Expectation", "expect", "maximise"]
