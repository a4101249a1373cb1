"""EM for any family: the step, its acceleration, and the search over many starts."""
