"""Thin scikit-learn fronts over families and mixtures."""
