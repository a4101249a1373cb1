"""Maximising any function of a vector: Newton steps, escapes, and a search from many starts."""
