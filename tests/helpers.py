import contextlib
from pathlib import Path

import jax
import numpy as np
import pytest

DATA = Path(__file__).parents[2] / "shared" / "data"


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in ../shared/data")
    return DATA / name


def dataset(name):
    """The arrays of a data set, with features as float64."""
    file = np.load(data_file(f"{name}.npz"))
    return {key: file[key].astype(float) if key[0] == "X" else file[key] for key in file}


def standardised(X, like=None):
    like = X if like is None else like
    return (X - like.mean(0)) / np.where(like.std(0) > 0, like.std(0), 1)


def problem(kind, rows=90, features=4, seed=0):
    """Noisy linear data. `kind` is a number of classes, or one of the names below."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, features))
    width = kind if isinstance(kind, int) else 3
    scores = X @ generator.normal(size=(features, width)) + generator.normal(size=(rows, width))
    if isinstance(kind, int):
        return X, scores.argmax(1)
    first = scores[:, 0]
    bounded = {"positive": np.exp(first / 2), "shares": 0.5 + np.tanh(first / 2) / 2.1}
    return X, {"real": first, "targets": scores, "labels": (scores > 0).astype(int), **bounded}[
        kind
    ]


@contextlib.contextmanager
def counting_compiles():
    compiles = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            compiles.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield compiles
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def variants(first, *others):
    """Parameters of which the first runs by default, and the others with the slow tests."""
    spread = (each if isinstance(each, tuple) else (each,) for each in others)
    return [first, *(pytest.param(*each, marks=pytest.mark.slow) for each in spread)]
