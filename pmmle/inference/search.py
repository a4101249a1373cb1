"""Several starts, since a likelihood may have several peaks."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from pmmle.inference.maximiser import Summit
from pmmle.likelihood import Array, Space, Start
from pmmle.parallel import Runner

# Starts are proposed a round at a time, so that the result does not depend on who runs them.
_ROUND = 4
# While starts disagree, go on to at least this many, and until the best was found three times.
_ENOUGH, _MOST = 13, 41
# No round begins once evaluations times their cost pass this: a few seconds' work.
_WORK = 200_000_000


def search(
    climb: Callable[[Array, Summit | None], Summit],
    space: Space,
    first: Array,
    propose: Callable[[Summit], Iterator[Array]],
    starts: int | None,
    cost: float,
    spikes_are_spurious: bool,
    runner: Runner,
) -> tuple[Summit, tuple[Start, ...]]:
    """Return the best summit, and where each start ended.

    `climb` takes a start and, for a quick try, the best summit so far. `cost` is that of one
    evaluation, in cells of data. A spike of infinite likelihood is the answer for constant data,
    but in a mixture it is never preferred to a proper maximum.
    """
    summits = [climb(first, None)]
    most = starts or _MOST

    def best() -> Summit:
        return _best(summits, space.scales, spikes_are_spurious)

    def unsettled() -> bool:
        work = cost * sum(summit.evaluations for summit in summits)
        return len(summits) == 1 or (work < _WORK and not _settled(summits, best()))

    def rounds() -> Iterator[None]:
        while len(summits) < most and (starts or unsettled()):
            size = _ROUND if starts or cost * summits[0].evaluations * _ROUND < _WORK else 1
            batch = islice(propose(best()), min(size, most - len(summits)))
            quiet = Runner(runner.executor, progressbar=False)
            for summit in quiet.map(partial(climb, rival=best()), batch, ""):  # type: ignore[call-arg]
                summits.append(summit)
                yield None

    for _ in runner.track(rounds(), "Trying more starts", starts and starts - 1):
        pass
    winner = best()
    if winner.outcome == "stopped" and winner is not summits[0]:
        place = next(i for i, summit in enumerate(summits) if summit is winner)
        summits[place] = winner = climb(winner.x, None)
    return winner, tuple(Start(s.value, len(s.path) - 1, s.outcome) for s in summits)


def _same_height(one: Summit, other: Summit) -> bool:
    if "unbounded" in (one.outcome, other.outcome):
        return one.outcome == other.outcome
    return abs(one.value - other.value) < 1e-6 + min(2 * (one.doubt + other.doubt), 0.1)


def _best(summits: list[Summit], scales: Array, spikes_are_spurious: bool) -> Summit:
    """Return the highest summit; of equals the earliest, which is nearest the user's own start."""
    proper = [summit for summit in summits if summit.outcome in ("converged", "drifting")]
    # Past 1e10, the gamma functions of a shape parameter are noise, which may look like a spike.
    trusted = [s for s in summits if s.outcome != "unbounded" or not (s.x[scales] > 23).any()]
    pool = (proper if spikes_are_spurious else trusted) if proper else summits
    top = max(pool, key=lambda summit: summit.value)
    equals = [summit for summit in pool if _same_height(summit, top)]
    # Where a valley runs off, a climb may seem to converge once its gains drown in rounding.
    return min(
        equals, key=lambda summit: (summit.outcome == "stopped", summit.outcome != "drifting")
    )


def _settled(summits: list[Summit], best: Summit) -> bool:
    hits = sum(_same_height(summit, best) for summit in summits)
    if best.outcome == "converged" and (best.curvature.strengths > 1e-12).all():
        return hits == len(summits) > _ROUND or (hits >= 3 and len(summits) >= _ENOUGH)
    # A plateau or a spike draws many starts, and may still hide a proper peak.
    return hits == len(summits) >= _ENOUGH or (hits >= 3 and len(summits) >= 2 * _ENOUGH)
