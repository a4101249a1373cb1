"""All work on PyMC and PyTensor graphs."""
