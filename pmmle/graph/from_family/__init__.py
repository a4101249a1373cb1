"""A family and its data as a PyMC model."""

from pmmle.graph.from_family.model import model_of, to_pymc
from pmmle.graph.from_family.parameters import start_of

__all__ = ["model_of", "start_of", "to_pymc"]
