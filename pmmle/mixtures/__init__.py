"""Latent structures, EM, and the likelihood of a family, which is a mixture of one component."""
