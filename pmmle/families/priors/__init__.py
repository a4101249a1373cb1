"""The priors of families: conjugate where there is one, and otherwise weak."""
