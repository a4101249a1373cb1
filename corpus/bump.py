"""How often the simulated likelihood-ratio test finds a bump in noise: it should be 5% of the time.

``python -m corpus.bump [DATA_SETS]`` takes about a quarter of an hour for 200.
"""

import argparse
import warnings

from scipy import stats

import pmmle
from corpus.pitfalls import bump, declared

# With the data's own statistic, these make 20 that are alike under the null.
DRAWS = 19


def p_value(seed):
    model = declared(bump, seed)
    null, full = (pmmle.fit(model, fixed=fixed, progressbar=False) for fixed in ({"h": 0}, None))
    return pmmle.lr_test(null, full, draws=DRAWS, random_seed=10_000 + seed).p_value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_sets", type=int, nargs="?", default=200)
    warnings.simplefilter("ignore", pmmle.FitWarning)
    p_values = [p_value(seed) for seed in range(parser.parse_args().data_sets)]
    for level in 0.05, 0.1, 0.25, 0.5:
        rejected = sum(p <= level + 1e-9 for p in p_values)
        low, high = stats.binom.interval(0.95, len(p_values), level)
        print(f"At {level:.0%}: {rejected} rejected, where {low:g} to {high:g} are expected")
