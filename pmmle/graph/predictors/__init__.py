"""A likelihood as a sum over rows of a scalar function of a few linear predictors.

Only that function is differentiated, and the rest is linear algebra. `reading` finds the structure
in a graph; a model without it keeps PyTensor's derivatives of the whole graph.
"""
