"""A corpus of fits. The tests check their answers; ``python -m corpus`` prints them all."""
