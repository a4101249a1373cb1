"""Verdicts, standard errors, profiles and the bootstrap, for any likelihood."""
