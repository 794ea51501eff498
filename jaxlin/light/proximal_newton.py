"""Proximal Newton on some columns of a GLM under an elastic net (Lee, Sun and Saunders 2014).

A Hessian serves for as long as it converges faster than a new one would, across strengths too.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._jax.tracing import ratio
from jaxlin.data.dataset import Data
from jaxlin.data.sizes import aligned
from jaxlin.light.columns import Columns
from jaxlin.light.families import Family, kernel_of
from jaxlin.light.newton_models import ByMatrix, ByProducts, Quadratic, least_subgradient
from jaxlin.light.outcome import Declined, require
from jaxlin.light.passes import row_terms
from jaxlin.light.rows import Rows
from jaxlin.losses import declared

_MOST_STEPS, _MOST_HALVINGS, _RUNAWAY_STEPS = 80, 20, 20


class Point(NamedTuple):
    w: np.ndarray
    level: float
    """The score of the centre."""
    misfit: float
    slopes: np.ndarray
    bends: np.ndarray
    gradient: Any = None
    """Of the misfit."""


class Net(NamedTuple):
    """An elastic net's strengths, for each column."""

    l1: np.ndarray
    l2: np.ndarray

    def times(self, factor: float) -> Net:
        return Net(self.l1 * factor, self.l2 * factor)

    def __call__(self, w: np.ndarray) -> float:
        return float((self.l1 + self.l2 / 2 * abs(w)) @ abs(w))


class Misfit:
    """The loss of the rows in use, as a function of their scores."""

    def __init__(self, loss: Any, rows: Rows, data: Data) -> None:
        self.loss, self.count, self.intercept = loss, rows.count, rows.intercept
        self.dtype, self._size, kernel = rows.dtype, len(data.weights), kernel_of(loss)
        self._family = kernel and Family(kernel, rows, data)
        self.rounding = self._family.rounding if self._family else 0
        if not self._family:
            self._leaves = jax.device_put(jax.tree.leaves(data))
            self._terms = row_terms.partial((loss,), aligned((1, self._size), self.dtype), data)

    def at(self, columns: Columns, w: np.ndarray, level: float) -> Point:
        """With `w` as the data's dtype holds it."""
        w = w.astype(self.dtype).astype(np.float64)
        if self._family:
            return Point(w, level, *self._family(columns.times(w), level))
        scores = aligned((1, self._size), self.dtype)
        np.add(columns.times(w), level, out=scores[0, : self.count], casting="unsafe")
        scores[0, self.count :] = 0
        value, slopes, bends = map(np.asarray, self._terms(scores, *self._leaves))
        by_row = (each[0, : self.count].astype(np.float64, copy=False) for each in (slopes, bends))
        return Point(w, level, float(value), *by_row)


class ProximalNewton:
    def __init__(self, misfit: Misfit, columns: Columns, w: np.ndarray, level: float) -> None:
        self.misfit, self.columns = misfit, columns
        self.at = self._with_gradient(misfit.at(columns, w, level))
        self.model: Quadratic | None = None
        self.terms, self._measured = self._terms(), self.at

    def _with_gradient(self, at: Point) -> Point:
        return at._replace(gradient=self.columns.pulled(at.slopes))

    def _terms(self) -> tuple[np.ndarray, float]:
        """The size of what each entry of the gradient sums, and of what the intercept's does."""
        sizes = abs(self.at.slopes)
        return self.columns.absolute.pulled(sizes), sizes.sum()

    def _error(self, net: Net, steps: int) -> tuple[float, np.ndarray]:
        """The measure of `LinearProblem.imbalance`, and what it is relative to."""
        at, (terms, total) = self.at, self.terms
        pull = net.l2 * at.w
        sizes = terms + np.sqrt(net.l2 * (pull @ at.w / 2)) + abs(pull)
        if steps >= _RUNAWAY_STEPS:
            # The rows of a category that holds no event drop out, and their terms with them.
            sizes += self.columns.least_magnitudes() * total
        residual = least_subgradient(at.w, at.gradient + pull, net.l1)
        level = ratio(abs(at.slopes.sum()) * self.misfit.intercept, total)
        return ratio(residual, sizes).max(initial=level), sizes

    def _renewed(self) -> Quadratic:
        bends = self.at.bends
        require(bends.min() >= 0 and bends.any())
        kind = ByMatrix if self.columns.gram_cost < np.inf else ByProducts
        return kind(self.columns, bends + 1e-14 * bends.mean(), self.misfit.intercept)

    def _stepped(
        self, model: Quadratic, net: Net, sizes: np.ndarray, error: float, aim: float
    ) -> bool:
        """Whether the whole step descended."""
        at = self.at
        gradient, pull = at.gradient + net.l2 * at.w, at.slopes.sum() * self.misfit.intercept
        w = model.minimum(at.w, gradient - model.mean * pull, sizes, error, aim)
        shift = -pull / model.total - model.mean @ (w - at.w)
        promised = gradient @ (w - at.w) + pull * shift + net.l1 @ (abs(w) - abs(at.w))
        before = at.misfit + net(at.w)
        ceiling = before + 256 * np.finfo(self.misfit.dtype).eps * abs(before)
        ceiling += self.misfit.rounding
        for length in 0.5 ** np.arange(_MOST_HALVINGS):
            ahead = w if length == 1 else at.w + length * (w - at.w)
            trial = self.misfit.at(self.columns, ahead, at.level + length * shift)
            if trial.misfit + net(trial.w) <= ceiling + 1e-4 * length * promised:
                self.at = self._with_gradient(trial)
                return length == 1
        raise Declined

    def descend(self, net: Net, aim: float) -> tuple[float, int]:
        """Moves `at` until its error is `aim`. It gives that error, and the steps."""
        is_quadratic, before, is_whole = declared(self.misfit.loss).is_squared, np.inf, True
        if self.model:
            self.model.penalise(*net)
        for steps in range(_MOST_STEPS):
            error, sizes = self._error(net, steps)
            if (error <= aim or error > 0.1) and self._measured is not self.at:
                self.terms, self._measured = self._terms(), self.at
                error, sizes = self._error(net, steps)
            if error <= aim:
                return error, steps
            require(error < np.inf)
            cost = min(self.columns.gram_cost / 2, 30) if isinstance(self.model, ByMatrix) else 0
            is_slow = not is_whole or not cost or error * min(error / before, 1) ** (cost + 2) > aim
            if self.model is None or (is_slow and not is_quadratic):
                self.model = self._renewed()
                self.model.penalise(*net)
            is_whole, before = self._stepped(self.model, net, sizes, error, aim), error
            # Of many least-squares solutions, the whole program gives that of least norm.
            require(not (is_quadratic and self.model.is_singular and not net.l1.any()))
        raise Declined
