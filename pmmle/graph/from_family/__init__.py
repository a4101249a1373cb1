"""A family and its data as a PyMC model."""

from pmmle.graph.from_family.model import family_model, to_pymc
from pmmle.graph.from_family.parameters import start_of

__all__ = ["family_model", "start_of", "to_pymc"]
