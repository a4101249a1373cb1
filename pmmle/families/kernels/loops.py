"""The inner loops. Each runs along the rows of a block, so that it vectorises.

Arrays are laid out as components × ..., and ``columns`` as columns × rows. Kernels write into
arrays that their callers make and use plain loops only, which keeps compiling them quick.
"""

import numpy as np

from pmmle.core.arrays import Array
from pmmle.data.compiled import SUMS, kernel

# Rows at a time: a tile of every column, and of the results, stays in the fastest cache.
TILE = 248

LOG2, LOG2_HIGH, LOG2_LOW = 0.6931471805599453, 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds a float to an integer, which is then the low bits of the sum.
ROUNDER = 1.5 * 2.0**52
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
EXP_SERIES = tuple(float(term) for term in 1 / np.cumprod(np.arange(13.0).clip(1))[::-1])
ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))


@kernel("f8[3]!, f8[2], f8[1], f8, f8[2]!, f8[2]!")
def normalise(
    logs: Array, log_w: Array, weights: Array, cutoff: float, totals: Array, work: Array
) -> None:
    """Turn log densities (starts × components × rows) into responsibilities times `weights`.

    `totals` gets each row's log density under the mixture. A responsibility below ``exp(cutoff)``
    times the largest becomes 0. The series stand in for exp and log, which do not vectorise; they
    are accurate to rounding. `work` is 2 × `TILE`.
    """
    top, total = work[0], work[1]
    for s in range(logs.shape[0]):
        for start in range(0, logs.shape[2], TILE):
            size = min(TILE, logs.shape[2] - start)
            for i in range(size):
                top[i], total[i] = -1e308, 0.0
            for k in range(logs.shape[1]):
                row, shift = logs[s, k, start:], log_w[s, k]
                for i in range(size):
                    top[i] = row[i] + shift if row[i] + shift > top[i] else top[i]
            for k in range(logs.shape[1]):
                row, shift = logs[s, k, start:], log_w[s, k]
                for i in range(size):
                    x = row[i] + shift - top[i]
                    rounded = x * (1 / LOG2) + ROUNDER
                    power = rounded - ROUNDER
                    rest = x - power * LOG2_HIGH - power * LOG2_LOW
                    value = 0.0
                    for term in EXP_SERIES:
                        value = value * rest + term
                    bits = (np.float64(rounded).view(np.int64) + 1023) << 52
                    row[i] = 0.0 if x < cutoff else value * np.int64(bits).view(np.float64)
                    total[i] += row[i]
            out, weight = totals[s, start:], weights[start:]
            for i in range(size):
                bits = np.float64(total[i]).view(np.int64)
                exponent = (bits - SQRT_HALF_BITS) >> 52
                mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
                ratio = (mantissa - 1) / (mantissa + 1)
                value = 0.0
                for term in ATANH_SERIES:
                    value = value * (ratio * ratio) + term
                value = top[i] + np.int32(exponent) * LOG2 + ratio * value
                out[i] = value if total[i] > 0 else total[i] - np.inf
                total[i] = weight[i] / total[i] if total[i] > 0 else 0.0
            for k in range(logs.shape[1]):
                row = logs[s, k, start:]
                for i in range(size):
                    row[i] *= total[i]


@kernel("f8[2], f8[2], f8[2], f8[2], f8[2]!")
def normal_densities(columns: Array, mu: Array, scale: Array, offset: Array, out: Array) -> None:
    """Sum ``offset − (scale (x − mu))²`` over the observed cells of each row."""
    for start in range(0, columns.shape[1], 4 * TILE):
        size = min(4 * TILE, columns.shape[1] - start)
        for c in range(len(mu)):
            row = out[c, start:]
            for i in range(size):
                row[i] = 0.0
            for j in range(len(columns)):
                x, centre, factor, constant = (
                    columns[j, start:],
                    mu[c, j],
                    scale[c, j],
                    offset[c, j],
                )
                for i in range(size):
                    z = (x[i] - centre) * factor
                    row[i] += constant - z * z if x[i] == x[i] else 0.0


@kernel("f8[2], f8[2], f8[3]!", SUMS)
def normal_moments(columns: Array, weights: Array, out: Array) -> None:
    """Write the count, mean and scatter of each column's observed cells.

    Sums are taken about the first value. If the mean turns out far from it, so that digits were
    lost, they are taken again about the mean.
    """
    for j in range(len(columns)):
        x = columns[j]
        for c in range(len(weights)):
            w, mean = weights[c], x[0] if len(x) and x[0] == x[0] else 0.0
            for _ in range(3):
                count = drift = squares = 0.0
                for i in range(len(x)):
                    gap = x[i] - mean
                    count += w[i] * (gap == gap)
                    gap = gap if gap == gap else 0.0
                    drift += w[i] * gap
                    squares += w[i] * gap * gap
                shift = drift / count if count > 0 else 0.0
                mean, scatter = mean + shift, squares - drift * shift
                if squares <= 32 * scatter:
                    break
            out[0, c, j], out[1, c, j], out[2, c, j] = count, mean, max(scatter, 0.0)


@kernel("f8[2], f8[2], f8[3], f8[1], f8[2]!, f8[2]!")
def mvnormal_densities(
    columns: Array, mu: Array, whitener: Array, offset: Array, out: Array, work: Array
) -> None:
    """Write ``offset − ½ |whitener (x − mu)|²``. `work` is (columns + 1) × `TILE`."""
    width, run = len(columns), len(mu) // len(whitener)
    z = work[width]
    for start in range(0, columns.shape[1], TILE):
        size = min(TILE, columns.shape[1] - start)
        for c in range(len(mu)):
            row, constant, own = out[c, start:], offset[c // run], whitener[c // run]
            for i in range(size):
                row[i] = constant
            for a in range(width):
                for i in range(size):
                    z[i] = 0.0
                # Three columns at a time spare loads and stores.
                for b in range(0, a - 2, 3):
                    f, g, h = own[a, b], own[a, b + 1], own[a, b + 2]
                    for i in range(size):
                        z[i] += f * work[b, i] + g * work[b + 1, i] + h * work[b + 2, i]
                for b in range(a - a % 3, a):
                    f = own[a, b]
                    for i in range(size):
                        z[i] += f * work[b, i]
                x, centre, f = columns[a, start:], mu[c, a], own[a, a]
                for i in range(size):
                    gap = x[i] - centre
                    work[a, i] = gap
                    value = z[i] + f * gap
                    row[i] -= 0.5 * value * value


@kernel("f8[2], f8[2], f8[2], f8[2]!, f8[3]!, f8[2]!", SUMS)
def mvnormal_scatter(
    columns: Array, weights: Array, mean: Array, drift: Array, scatter: Array, work: Array
) -> None:
    """Add up the weighted deviations from `mean`, and their products. `work` is as above."""
    width = len(columns)
    weighted = work[width]
    for start in range(0, columns.shape[1], TILE):
        size = min(TILE, columns.shape[1] - start)
        for c in range(len(weights)):
            w = weights[c, start:]
            for a in range(width):
                x, centre, first, own = columns[a, start:], mean[c, a], 0.0, 0.0
                for i in range(size):
                    gap = x[i] - centre
                    product = w[i] * gap
                    work[a, i], weighted[i] = gap, product
                    first += product
                    own += product * gap
                drift[c, a] += first
                scatter[c, a, a] += own
                for b in range(a):
                    total = 0.0
                    for i in range(size):
                        total += weighted[i] * work[b, i]
                    scatter[c, a, b] += total
                    scatter[c, b, a] = scatter[c, a, b]


@kernel("f8[2], f8[2], f8, f8[2]!", SUMS)
def distances(rows: Array, centres: Array, offset: float, out: Array) -> None:
    """Write ``offset − ½ |row − centre|²`` for wide rows (rows × columns)."""
    for i in range(len(rows)):
        for c in range(len(centres)):
            total = 0.0
            for j in range(rows.shape[1]):
                total += (rows[i, j] - centres[c, j]) * (rows[i, j] - centres[c, j])
            out[c, i] = offset - 0.5 * total


@kernel("f8[2], f8[1], f8[1], f8[2]!, f8[1]!")
def deviations(rows: Array, weights: Array, mean: Array, out: Array, drift: Array) -> int:
    """Write ``√weight (row − mean)`` for the wide rows that have weight, and count those."""
    count = 0
    for i in range(len(rows)):
        if weights[i] > 0:
            root = np.sqrt(weights[i])
            for j in range(len(mean)):
                value = root * (rows[i, j] - mean[j])
                out[count, j] = value
                drift[j] += root * value
            count += 1
    return count


@kernel("f8[2]!, f8[2], f8[1], f8[1]!, f8[2]!, f8[3]!, i8[1]!")
def fill_gaps(
    gaps: Array,
    precision: Array,
    weights: Array,
    logs: Array,
    spread: Array,
    work: Array,
    at: Array,
) -> None:
    """Replace the NaNs in deviations from the mean (rows × columns) by their expectations.

    `spread` accumulates their weighted conditional covariances, and `logs` gets what turns the
    log density of a filled row into that of its observed cells. `work` is 2 × columns × columns.
    """
    inverse, pull = work[0], work[1, 0]
    for i in range(len(gaps)):
        row, count = gaps[i], 0
        for j in range(len(row)):
            if row[j] != row[j]:
                at[count], row[j] = j, 0.0
                count += 1
        for a in range(count):
            total = 0.0
            for j in range(len(row)):
                total += precision[at[a], j] * row[j]
            pull[a] = total
            for b in range(count):
                inverse[a, b] = precision[at[a], at[b]]
        logs[i] = 0.0
        for p in range(count):  # Invert in place, by Gauss-Jordan steps.
            pivot = inverse[p, p]
            logs[i] += 0.5 * np.log(2 * np.pi / pivot)
            inverse[p, p] = 1.0
            for b in range(count):
                inverse[p, b] /= pivot
            for a in range(count):
                if a != p:
                    factor, inverse[a, p] = inverse[a, p], 0.0
                    for b in range(count):
                        inverse[a, b] -= factor * inverse[p, b]
        for a in range(count):
            for b in range(count):
                row[at[a]] -= inverse[a, b] * pull[b]
                spread[at[a], at[b]] += weights[i] * inverse[a, b]


@kernel("u4[2], u4[1], f8[2], f8[2]!")
def look_up(codes: Array, starts: Array, table: Array, out: Array) -> None:
    """Sum over each row's columns the entry of `table` (components × slots) for its label."""
    last = len(table) - 1
    for c in range(0, len(table), 3):  # Three components share each read of a label.
        d, e = min(c + 1, last), min(c + 2, last)
        for i in range(len(codes)):
            first = second = third = 0.0
            for j in range(len(starts)):
                slot = starts[j] + codes[i, j]
                first += table[c, slot]
                second += table[d, slot]
                third += table[e, slot]
            out[c, i], out[d, i], out[e, i] = first, second, third


@kernel("u4[2], u4[1], f8[2], f8[2]!")
def tally(codes: Array, starts: Array, weights: Array, table: Array) -> None:
    """Add each row's weight to the slots of its labels. `table` has two spare components."""
    last = len(weights) - 1
    for c in range(0, len(weights), 3):
        d, e = min(c + 1, last), min(c + 2, last)
        for i in range(len(codes)):
            first, second, third = weights[c, i], weights[d, i], weights[e, i]
            for j in range(len(starts)):
                slot = starts[j] + codes[i, j]
                table[c, slot] += first
                table[c + 1, slot] += second
                table[c + 2, slot] += third
