"""Evaluating and copying graphs: the only code that touches the internals of PyTensor and PyMC."""
