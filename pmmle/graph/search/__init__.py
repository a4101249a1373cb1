"""Finding a model's highest peak: whether it can have several, and where to start."""
