"""What is added to a family's statistics: a conjugate prior, or smoothing."""
