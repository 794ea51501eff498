"""Random combinations of steps, samplers, wrappers and searches, against a plain loop in NumPy.

Only the random draws are jaxlin's own: which fold a row is in, and the order in which a sampler
meets the rows. The loop holds no mask and no batch, and fits each fold to its own rows.
"""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxlin as jl
from jaxlin.batch.folds import Folds
from jaxlin.data.shuffling import folded, shuffled_rows
from tests.helpers import variants

ROWS = 150


class Rows:
    def __init__(self, **arrays):
        vars(self).update(arrays)

    def where(self, chosen, **changes):
        return Rows(**{name: array[chosen] for name, array in (vars(self) | changes).items()})


def newton(X, y, weights, l2, offset, mean):
    """A generalised linear model with its canonical link."""
    Z, theta, share = np.c_[X, np.ones(len(X))], np.zeros(X.shape[1] + 1), weights / weights.sum()
    ridge = np.append(np.full(X.shape[1], l2), 0)
    for _ in range(40):
        mu = mean(Z @ theta + offset)
        variance = mu * (1 - mu) if mean is expit else mu
        hessian = Z.T @ (Z * (share * variance)[:, None]) + np.diag(ridge)
        theta -= np.linalg.solve(hessian, Z.T @ (share * (mu - y)) + ridge * theta)
    return lambda X: X @ theta[:-1] + theta[-1]


def learnt_step(name, rows):
    X, weights = rows.X, rows.weights
    if name == "impute":
        fills = np.nansum(X * weights[:, None], 0) / (weights @ ~np.isnan(X))
        return lambda X: np.where(np.isnan(X), fills, X)
    mean = np.average(X, 0, weights)
    if name == "standardize":
        return lambda new: (new - mean) / np.average((X - mean) ** 2, 0, weights) ** 0.5
    if name == "min_max":
        return lambda new: (new - X.min(0)) / np.ptp(X, axis=0)
    axes = np.linalg.eigh(np.cov(X.T, aweights=weights))[1][:, -2:]
    return lambda new: (new - mean) @ axes


def sampled(name, ratio, rows, key):
    """One copy at a time."""
    totals, weights = np.bincount(rows.y, rows.weights), rows.weights
    goal = round(totals.min() / ratio) if name == "undersample" else round(ratio * totals.max())
    goals = np.minimum(totals, goal) if name == "undersample" else np.maximum(totals, goal)
    new, left = weights * (goals // totals)[rows.y], goals % totals
    for row in shuffled_rows(weights > 0, key, rows.y):
        more = min(weights[row], left[rows.y[row]])
        new[row], left[rows.y[row]] = new[row] + more, left[rows.y[row]] - more
    return rows.where(new > 0, weights=new)


def plain_pipeline(plan, l2, rows, key):
    maps, samplers = [], 0
    for name, *ratio in plan["steps"]:
        if ratio:
            rows, samplers = sampled(name, *ratio, rows, folded(key, samplers)), samplers + 1
        else:
            maps.append(learnt_step(name, rows))
            rows = rows.where(np.s_[:], X=maps[-1](rows.X))
    weights = rows.weights
    if plan["balanced"]:
        weights = weights / np.bincount(rows.y, weights)[rows.y]
    counts = plan["wrapper"] == "counts"
    last = newton(rows.X, rows.y, weights, l2, np.log(rows.exposure), np.exp if counts else expit)

    def scores(X):
        for step in maps:
            X = step(X)
        return last(X)

    return scores


def plain_fit(plan, l2, rows, key):
    """Gives the mean of `y` for new rows."""
    whole = plain_pipeline(plan, l2, rows, key)
    if plan["wrapper"] == "counts":
        return lambda new: np.exp(whole(new.X)) * new.exposure
    if plan["wrapper"] != "calibrated":
        return lambda new: expit(whole(new.X))
    groups = rows.groups if plan["grouped"] else None
    held, folds = np.zeros(len(rows.y)), Folds.dealt(rows.weights > 0, 3, key, rows.y, groups, 2)
    for train, test in zip(*folds, strict=True):
        assert not plan["grouped"] or not set(rows.groups[train]) & set(rows.groups[test])
        own = plain_pipeline(plan, l2, rows.where(train), key)(rows.X)
        reference, weights = whole(rows.X)[train], rows.weights[train]
        shift = np.average(reference - own[train], weights=weights)
        noise = np.average(abs(reference - np.average(reference, weights=weights)), weights=weights)
        held[test] = own[test] + shift - np.clip(shift, -noise / 3, noise / 3)
    sides = np.bincount(rows.y, rows.weights)[rows.y]
    softened = np.where(rows.y, sides + 1, 1) / (sides + 2)
    sigmoid = newton(held[:, None], softened, rows.weights, 0, 0, expit)
    return lambda new: expit(sigmoid(whole(new.X)[:, None]))


def drawn(seed):
    random = np.random.default_rng(seed)
    wrapper = ["calibrated", "counts", "none", "threshold", "one_vs_rest"][seed % 5]
    steps = [("impute",)] + [
        (n,) for n in random.permutation(["standardize", "min_max", "pca"])[:2]
    ]
    if wrapper in ("calibrated", "none", "one_vs_rest"):
        for name in random.choice(["oversample", "undersample"], random.integers(1, 3)):
            ratio = float(random.choice([0.6, 0.8, 1]))
            steps.insert(random.integers(len(steps) + 1), (name, ratio))
    balanced = wrapper in ("calibrated", "none") and bool(random.integers(2))
    plan = {"wrapper": wrapper, "steps": steps, "balanced": balanced, "grouped": seed % 3 != 2}
    groups = random.integers(0, 40, ROWS).astype(np.int32)
    X = random.normal(size=(ROWS, 3)) + random.normal(size=(40, 3))[groups]
    truth, exposure = X @ [1, -0.5, 0.3] - 1, np.ones(ROWS)
    y = (random.logistic(size=ROWS) < truth).astype(int)
    if wrapper == "counts":
        exposure = random.uniform(0.2, 5, ROWS)
        y = random.poisson(exposure * np.exp(truth / 2))
    X = np.where(random.random(X.shape) < 0.05, np.nan, X * [1, 30, 0.1] + [0, 500, 0])
    weights = random.integers(0, 4, ROWS).astype(float)
    X[weights == 0] = 1e30
    return plan, Rows(X=X, y=y, weights=weights, groups=groups, exposure=exposure)


def build(plan, l2):
    steps = [
        jl.pca(2) if name == "pca" else getattr(jl, name)(*rest) for name, *rest in plan["steps"]
    ]
    last = jl.logistic(l2=l2, class_weight="balanced" if plan["balanced"] else None)
    if plan["wrapper"] == "counts":
        last = jl.linear_model(jl.losses.poisson(), jl.penalties.l2(l2))
    model = jl.pipeline(*steps, jl.one_vs_rest(last) if plan["wrapper"] == "one_vs_rest" else last)
    if plan["wrapper"] == "calibrated":
        return jl.calibrated(model, 3)
    return jl.move_threshold(model) if plan["wrapper"] == "threshold" else model


def measured(plan, mean, rows):
    losses = (mean - rows.y) ** 2
    if plan["wrapper"] != "counts":
        losses = -np.log(np.where(rows.y, mean, 1 - mean))
    return np.average(losses, weights=rows.weights)


@pytest.mark.parametrize("seed", variants(1, 0, *range(2, 15)))
def test_a_search_is_a_plain_loop(seed):
    (plan, rows), strengths, key = drawn(seed), [0.003, 0.1], jax.random.key(seed)
    counts, used = plan["wrapper"] == "counts", rows.weights > 0
    groups = rows.groups if plan["grouped"] else None
    search = jl.grid_search(
        lambda l2: build(plan, l2),
        rows.X,
        rows.y,
        {"l2": strengths},
        3,
        "mse" if counts else "log_loss",
        groups,
        rows.weights,
        key,
        extras={"exposure": rows.exposure} if counts else None,
    )
    folds = Folds.dealt(used, 3, key, None if counts else rows.y, groups, 2)
    expected = [
        [
            measured(
                plan,
                plain_fit(plan, l2, rows.where(train), key)(rows.where(test)),
                rows.where(test),
            )
            for train, test in zip(folds.train & used, folds.test & used, strict=True)
        ]
        for l2 in strengths
    ]
    assert_allclose(search.scores, expected, rtol=1e-5)
    real = rows.where(used)
    best = plain_fit(plan, strengths[np.mean(expected, 1).argmin()], real, key)(real)
    if counts:
        assert_allclose(
            search.best.predict(real.X, extras={"exposure": real.exposure}), best, rtol=1e-5
        )
    else:
        assert_allclose(search.best.predict_proba(real.X)[:, 1], best, atol=1e-5)
