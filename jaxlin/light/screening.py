"""Fits under an elastic net, on working sets of the columns that may have a weight.

A run of strengths is solved on one set, and one product with all of `X` checks the whole run, as in
BASIL (Qian and others 2020).
"""

from typing import Any

import numpy as np

from jaxlin.data.dataset import Data
from jaxlin.light.columns import columns_of
from jaxlin.light.glm import SEPARATED, best_constant, normalised
from jaxlin.light.outcome import audited, proven, require, uncentred
from jaxlin.light.proximal_newton import Misfit, Net, Point, ProximalNewton
from jaxlin.linalg.design import Linear
from jaxlin.losses import declared
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers import coordinate_descent, newton

_LEAST_COLUMNS, _RUN, _MOST_ROUNDS = 256, 6, 60
_ROUGH, _ENDLESS = 3e-3, 1e100


class Screening:
    """Each fit starts from the last."""

    def __init__(
        self, data: Data, intercept: bool, loss: Any, start: Linear | None, options: Options
    ) -> None:
        rows, self.columns, self.centre = columns_of(data, intercept)
        own, self.options = normalised(rows, data), options
        self.rows, self.misfit = rows, Misfit(loss, rows, own)
        self.w = np.array(np.zeros(self.columns.width) if start is None else start.w, np.float64)
        level = best_constant(loss, own, ()) if start is None else start.b + self.centre @ self.w
        self.level, self.is_cold = float(level) * intercept, True
        self.chosen = np.zeros(0, int)
        self.method: ProximalNewton | None = None
        self.slope = np.zeros(self.columns.width)
        """The size of the misfit's gradient, as last computed for all columns."""
        if not self._is_whole(_LEAST_COLUMNS):
            nonzero = np.flatnonzero(self.w)
            first = self.misfit.at(self.columns.take(nonzero), self.w[nonzero], self.level)
            self.slope = self._slopes([first])[0]

    def _is_whole(self, size: int) -> bool:
        return self.columns.always_whole or 1.3 * size >= self.columns.width

    def _slopes(self, points: list[Point]) -> np.ndarray:
        if len(self.chosen) == self.columns.width:
            return abs(np.array([each.gradient for each in points]))
        slopes = abs(self.columns.pulled(np.array([each.slopes for each in points])))
        require(np.isfinite(slopes).all())
        return slopes

    def _outside(self, slope: np.ndarray, l1: np.ndarray) -> np.ndarray:
        """The columns outside the set whose weights cannot stay 0."""
        pressed = slope > l1
        pressed[self.chosen] = False
        return pressed

    def _method(self, l1: np.ndarray) -> ProximalNewton:
        """On a set that has room for the columns that press hardest against these strengths."""
        pressed = self._outside(self.slope, l1).sum()
        if self.method is not None and not pressed:
            return self.method
        needed = (self.w != 0) | (l1 == 0)
        count = int(needed.sum())
        size = max(count + count // 3 + min(pressed, 2 * count + _LEAST_COLUMNS), _LEAST_COLUMNS)
        self.chosen = np.arange(self.columns.width)
        if not self._is_whole(size):
            priority = np.where(needed, np.inf, self.slope / l1)
            self.chosen = np.sort(np.argpartition(-priority, size)[:size])
        part = self.columns.take(self.chosen)
        self.method = ProximalNewton(self.misfit, part, self.w[self.chosen], self.level)
        return self.method

    def _move_to(self, at: Point, slope: np.ndarray) -> None:
        assert self.method is not None
        self.w = np.zeros(self.columns.width)
        self.w[self.chosen], self.level, self.slope, self.method.at = at.w, at.level, slope, at

    def _roughly(self, net: Net) -> None:
        """From far away, until the set has nearly all the columns that it needs."""
        for _ in range(_MOST_ROUNDS):
            method = self._method(net.l1)
            if len(self.chosen) == self.columns.width:
                return
            method.descend(Net(*(each[self.chosen] for each in net)), _ROUGH)
            self._move_to(method.at, self._slopes([method.at])[0])
            if 20 * self._outside(self.slope, net.l1).sum() <= np.count_nonzero(self.w):
                return

    def _solution(self, net: Net, error: float, steps: int, tol: Any) -> Solution:
        assert self.method is not None
        at = self.method.at
        value = at.misfit + net(self.w)
        require(
            value > SEPARATED or (net.l1 + net.l2).all() or declared(self.misfit.loss).is_squared
        )
        solution = proven(
            uncentred(self.w, np.asarray(at.level), self.centre), value, error, steps, tol
        )
        return audited(solution, self.centre, at.bends.sum(), value)

    def solutions(self, nets: list[Net]) -> list[Solution]:
        """For strengths that fall."""
        with self.rows.threaded(self.columns.row_bytes):
            return self._solutions(nets)

    def _solutions(self, nets: list[Net]) -> list[Solution]:
        solver = coordinate_descent if nets[0].l1.any() else newton
        tol, rounds = self.options.tolerance(self.misfit.dtype, **solver.TOLERANCES), 0
        found: list[Solution] = []
        if self.is_cold:
            self._roughly(nets[0])
            self.is_cold = False
        while len(found) < len(nets):
            run = nets[len(found) :][: 1 if len(self.chosen) == self.columns.width else _RUN]
            method, ends = self._method(run[-1].l1), []
            for net in run:
                outcome = method.descend(
                    Net(*(each[self.chosen] for each in net)), float(tol) * 0.99
                )
                ends.append((method.at, outcome))
            slopes = self._slopes([at for at, _ in ends])
            for net, (at, outcome), slope in zip(run, ends, slopes, strict=True):
                self._move_to(at, slope)
                if self._outside(slope, net.l1).any():
                    require((rounds := rounds + 1) < _MOST_ROUNDS)
                    break
                found.append(self._solution(net, *outcome, tol))
                rounds = 0
        return found

    def zeroing_factor(self, net: Net) -> float:
        """By how much to multiply the strengths for every weight under an L1 term to be 0."""
        endless = Net(net.l1 * _ENDLESS, net.l2 * (net.l1 > 0))
        self.solutions([endless])
        return float((self.slope / net.l1)[net.l1 > 0].max())
