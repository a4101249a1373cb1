"""What a model's graph reveals: a single peak, thresholds, mixtures, and plausible ranges."""
