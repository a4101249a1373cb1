"""Evaluating and copying graphs: the only code that imports PyTensor's and PyMC's internals."""
