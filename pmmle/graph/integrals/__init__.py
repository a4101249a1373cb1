"""Integrals over random effects, as weighted sums over nodes around the effects' mode.

Laplace's method has one node, `quadrature` a grid for each independent group, and `sampling` draws
its nodes. All three share `rule`, which gives such a sum and its exact gradient.
"""
