"""Newton's method for a large GLM, with L-BFGS updates for as long as they beat a new Hessian."""

import math
from collections import deque
from typing import Any

import numpy as np

from jaxlin.light.glm import GLM, SCORE_COST, Candidate
from jaxlin.light.hessians import Care, Hessians
from jaxlin.light.outcome import Declined, require
from jaxlin.light.passes import Passes, Scored
from jaxlin.linalg.cholesky import NEGLIGIBLE

_MOST_STEPS, _MOST_SOFTMAX_STEPS, _MOST_TRIALS, _PAIRS = 100, 500, 12, 20


class HostNewton:
    def __init__(self, glm: GLM, theta: np.ndarray, floor: float) -> None:
        self.glm, self.floor, self.passes = glm, floor, Passes(glm)
        self.hessians, self.at = Hessians(self.passes), self.passes.scored(theta)
        self.gradient, self.is_fresh = self.passes.gradient(self.at), True
        self.steps, self.pairs = 0, deque[Any](maxlen=_PAIRS)
        self._renew(self.hessians.first_care)

    def _renew(self, care: Care) -> None:
        self.inverse, self.age = self.hessians.inverse(self.passes.curvatures(self.at), care), 0
        require(self.inverse.least_pivot > NEGLIGIBLE * np.finfo(np.float64).eps)
        self.pairs.clear()

    def _direction(self) -> np.ndarray:
        """The two loops of L-BFGS (Nocedal and Wright 2006, algorithm 7.4)."""
        gradient, shares = self.gradient, []
        for move, change, overlap in reversed(self.pairs):
            shares.append(np.vdot(move, gradient) / overlap)
            gradient = gradient - shares[-1] * change
        direction = self.inverse.solve(gradient)
        if self.pairs:
            _, change, overlap = self.pairs[-1]
            direction *= overlap / np.vdot(change, self.inverse.solve(change))
        for move, change, overlap in self.pairs:
            direction += (shares.pop() - np.vdot(change, direction) / overlap) * move
        return -direction

    def _worthwhile(self, estimate: float, rate: float, aim: float) -> Care | None:
        """The Hessian that would reach the aim soonest, if that is sooner than at this rate."""
        hessians, digits = self.hessians, math.log(aim / estimate)

        def passes(care: Care) -> float:
            own = min(max(estimate, hessians.error(care)), 0.3)
            return hessians.cost(care) + math.ceil(digits / math.log(own))

        care = min(hessians.least_care, max(hessians.least_care, Care.WHOLE), key=passes)
        is_sooner = passes(care) < math.ceil(digits / math.log(min(rate, 0.9)))
        return care if is_sooner and self.age >= min(hessians.cost(care) / 2, 8) else None

    def _searched(self, direction: np.ndarray, may_stretch: bool) -> Scored:
        """A point that descends. Other lengths than 1 move the scores, and do not read `X`."""
        at, ridge = self.at, self.glm.ridge
        whole = trial = self.passes.scored(at.theta + direction)
        first, length, best = np.vdot(self.gradient, direction), 1.0, None
        shorter, steeper = 0.0, first
        rounding = 256 * np.finfo(at.scores.dtype).eps * abs(at.value) + self.passes.rounding
        flat = 0.05 if self.glm.row_cost > 3 * SCORE_COST * self.glm.scores else 0.2
        for _ in range(_MOST_TRIALS):
            rise = trial.value - (best or at).value
            descends = rise <= rounding + (0 if best else 1e-4 * length * first)
            if descends and not may_stretch:
                return trial
            if best and not descends:
                return best
            moved = whole.scores - at.scores
            if descends:
                slope = np.vdot(trial.slopes, moved) + np.vdot(ridge * trial.theta, direction)
                if not slope < flat * first:
                    return trial
                # The secant through the last two slopes tells where they reach 0.
                further = (length - shorter) * slope / min(steeper - slope, -1e-300)
                best, shorter, steeper = trial, length, slope
                length += min(further, 3 * length)
            else:
                length *= float(np.fmax(length * first / (length * first - rise) / 2, 0.1))
                if length < 0.3:
                    self.hessians.least_care = max(self.hessians.least_care, Care.WHOLE)
            trial = self.passes.scored(
                at.theta + length * direction, at.scores + float(length) * moved
            )
            self.is_fresh = False
        if best is None:
            raise Declined
        return best

    def descend(self, aim: float) -> Candidate:
        earlier: deque[float] = deque(maxlen=2)
        while self.steps < (_MOST_STEPS if self.glm.scores == 1 else _MOST_SOFTMAX_STEPS):
            at, direction = self.at, self._direction()
            require(at.value > self.floor)
            estimate = math.sqrt(abs(np.vdot(self.gradient, direction) / at.value))
            require(estimate < np.inf)
            if estimate <= aim and self.is_fresh:
                curvature = 1 if at.bends is None else at.bends.sum()
                numbers = at.value, estimate, curvature, self.inverse.least_pivot, self.steps
                return Candidate(at.theta, self.gradient, self.passes.terms(at), *numbers)
            if earlier and estimate > aim:
                rate = (estimate / earlier[0]) ** (1 / len(earlier))
                if (care := self._worthwhile(estimate, rate, aim)) is not None:
                    self._renew(care)
                    earlier.clear()
                    direction = self._direction()
            earlier.append(max(estimate, aim))
            self.is_fresh = True
            self.at = self._searched(direction, estimate > 0.01)
            gradient = self.passes.gradient(self.at)
            move, change = self.at.theta - at.theta, gradient - self.gradient
            if (overlap := np.vdot(move, change)) > 0:
                self.pairs.append((move, change, overlap))
            self.gradient = gradient
            self.steps, self.age = self.steps + 1, self.age + 1
        raise Declined
