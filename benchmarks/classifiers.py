"""Fit plus predict, beside scikit-learn's classifiers, on the same arrays.

Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research) comes from Debian's package
dataset-fashion-mnist, or from the folder named in the environment variable FASHION_MNIST.
"""

import gzip
import os
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.harness import Comparison, timed
from pmmle import Bernoulli, Categorical, Classifier, Multinomial, MvNormal, Normal

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))

# Some pixels never vary within a class, so QDA needs regularising on both sides. The peer gets
# the most accurate of 0.01, 0.03 and 0.1; neither setting affects the time.
SMOOTHING, SHRINKAGE = 1.0, 0.03


@cache
def fashion():
    def read(name, header):
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), "u1", offset=header)

    return tuple(
        array
        for part in ("train", "t10k")
        for array in (
            read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784),
            read(f"{part}-labels-idx1-ubyte.gz", 8),
        )
    )


def fashion_as(convert):
    X, y, X_test, y_test = fashion()
    return convert(X), y, convert(X_test), y_test


def iris():
    return load_iris(return_X_y=True) * 2


def halves(X, y):
    return X[::2], y[::2], X[1::2], y[1::2]


def documents(n_rows=40_000, n_words=50_000, length=100, n_classes=20):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    ranks = rng.zipf(1.2, (n_rows, length))
    words = (ranks + (rng.random(ranks.shape) < 0.03) * 997 * y[:, None]) % n_words
    cells = np.arange(n_rows).repeat(length), words.ravel()
    return halves(sparse.csr_array((np.ones(words.size), cells), (n_rows, n_words)), y)


def survey(n_rows=400_000):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n_rows)
    answers = np.array(["never", "rarely", "sometimes", "often", "always"])
    table = {f"q{j}": answers[rng.binomial(4, 0.35 + 0.12 * y)] for j in range(10)}
    return halves(pd.DataFrame(table), y)


def measurements(n_rows=2_000_000, n_columns=8):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=n_rows)
    return halves(rng.normal(0.5 * y[:, None], 1 + 0.1 * y[:, None], (n_rows, n_columns)), y)


def tasks():
    """Yield the name of the work, its data, our classifier, its peers, and the ratio to reach."""
    lda, qda = Classifier(MvNormal(), shared=["cov"]), Classifier(MvNormal())
    ldas = [LDA(solver="lsqr"), LDA(solver="eigen")]
    binary = Classifier(Bernoulli(), smoothing=1), [BernoulliNB(binarize=None)]
    if FASHION.is_dir():
        for kind, dtype in ("bytes", np.uint8), ("floats", float):
            grey = partial(fashion_as, partial(np.asarray, dtype=dtype))
            black = partial(fashion_as, lambda X, dtype=dtype: (X > 127).astype(dtype))
            name = f"Fashion-MNIST as {kind}"
            yield f"{name}, Bernoulli", black, binary[0], [BernoulliNB()], 5
            # Told that the cells are binary, the peer neither checks nor copies them.
            yield f"{name}, Bernoulli, peer's fastest setting", black, *binary, 5
            yield (
                f"{name}, naive Gaussian",
                grey,
                Classifier(Normal(), smoothing=SMOOTHING),
                [GaussianNB()],
                3,
            )
            smooth = Classifier(MvNormal(), smoothing=SMOOTHING)
            yield f"{name}, QDA", grey, smooth, [QDA(solver="eigen", shrinkage=SHRINKAGE)], 3
            yield f"{name}, LDA", grey, lda, ldas, 2
    else:
        print(f"Fashion-MNIST is not in {FASHION}, so its rows are left out.", file=sys.stderr)
    yield "Iris, naive Gaussian", iris, Classifier(Normal()), [GaussianNB()], 1
    yield "Iris, QDA", iris, qda, [QDA(), QDA(solver="eigen")], 1
    yield "Iris, LDA", iris, lda, [LDA(), *ldas], 1
    yield "Iris above its medians, Bernoulli", binary_iris, *binary, 1
    yield (
        "1,000,000 rows of 8 columns, naive Gaussian",
        measurements,
        Classifier(Normal()),
        [GaussianNB()],
        2,
    )
    yield "1,000,000 rows of 8 columns, QDA", measurements, qda, [QDA(solver="eigen")], 2
    yield "1,000,000 rows of 8 columns, LDA", measurements, lda, ldas, 2
    yield (
        "20,000 sparse documents, 50,000 words",
        documents,
        Classifier(Multinomial(), smoothing=1),
        [MultinomialNB()],
        2,
    )
    labels = make_pipeline(OrdinalEncoder(), CategoricalNB())
    yield (
        "200,000 rows of 10 text answers",
        survey,
        Classifier(Categorical(), smoothing=1),
        [labels],
        2,
    )


def binary_iris():
    X, y = load_iris(return_X_y=True)
    return (np.median(X, axis=0) < X, y) * 2


def run(classifier, data):
    """Return the median seconds to fit and predict, and the accuracy."""
    X, y, X_test, y_test = data
    seconds, predicted = timed(lambda: classifier.fit(X, y).predict(X_test), 200, 2.0)
    return seconds, np.mean(predicted == y_test)


def comparisons(options):
    for work, load, ours, peers, target in tasks():
        if not options.wanted(work):
            continue
        data = load()
        ours.fit(*(part[:20_000] for part in data[:2])).predict(data[2][:10])  # Loads the kernels.
        seconds, accuracy = run(ours, data)
        (theirs, their_accuracy), peer = min(((run(p, data), p) for p in peers), key=lambda x: x[0])
        name = " ".join(repr(getattr(peer, "steps", [("", peer)])[-1][1]).split())
        check = f"accuracy {accuracy:.4f}, peer's {their_accuracy:.4f}"
        yield Comparison(work, name, seconds, theirs, target, check)
