"""What the optimiser takes for zero, for equal and for infinite."""

# Differences of log-likelihood

#: Two climbs that end this close have reached the same peak.
SAME_HEIGHT = 1e-3
#: A peak no further below the best is a contender.
MARGIN = 10.0
#: A climb has failed if rounding may have moved its end this much: it may look like high ground.
NOISE = 0.1
#: When the last digit of a parameter changes this much, the fit is exact.
EXACT_FIT = 0.2
#: A log or logit is inert when a unit step changes less than this.
INERT = 1e-10

# Squared distances to the maximum, in standard errors

#: From here, a Hessian still serves.
CLOSE = 1e-14
#: It does from here, if the likelihood has tens of thousands of rows.
CLOSE_IF_DEAR = 1e-5
#: Here, a profile's or a bootstrap's point has arrived.
ARRIVED = 1e-11

# Coordinates and curvatures

#: Past this logit, rounding leaves too little of 1 - p for its derivatives to be right.
SATURATED = 30.0
#: Past this log of a shape, its gamma functions lose most of their digits.
HUGE_SHAPE = 25.0
#: Logs and logits stay within this, so that their squares and cubes stay finite.
FARTHEST = 115.0
#: Below this, a curvature relative to those of the coordinates is rounding error. It lets a
#: design matrix have a condition number of 1e12.
LEVEL = 1e-24
