"""Finding a model's highest peak: where to start, and what to make of where a climb ends."""
