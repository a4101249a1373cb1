"""Maximiser, verdicts, standard errors, profiles and the bootstrap, for any likelihood."""
