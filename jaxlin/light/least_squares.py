"""Least squares, ridge and the lasso, from the moments of the rows."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin._jax.tracing import ratio
from jaxlin.data.dataset import Data
from jaxlin.light.active_set import ActiveSet
from jaxlin.light.cholesky import Factor
from jaxlin.light.outcome import Declined, audited, proven, require, uncentred
from jaxlin.light.rows import Rows, product
from jaxlin.light.scatter import Scatter, Targets
from jaxlin.problems.audit import HARMLESS, exact_share
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers import coordinate_descent, direct

_BLOCK_BYTES = 2**20
_MOST_REFINEMENTS = 8
_USABLE = 1e-3
"""The relative error of a solve from which refining it gains digits quickly."""
_ACCURATE = {np.dtype(np.float32): 5e-5, np.dtype(np.float64): 1e-12}
"""The bound on the relative error of weights, and of an objective, that needs no refining."""


class _Point(NamedTuple):
    w: np.ndarray
    """(targets, features)"""
    level: np.ndarray
    """The score of the mean row."""
    gradient: np.ndarray
    """Of the misfit."""
    misfit: np.ndarray
    """For each target."""


class _Problem:
    """Vectors over the features and over the rows lie along the last axis."""

    def __init__(self, data: Data, intercept: bool, l1: np.ndarray, l2: np.ndarray) -> None:
        self.rows = rows = Rows(data, intercept)
        self.l1, self.l2, self.eps = l1, l2, np.finfo(rows.dtype).eps
        self.mass, self.origin, self.y = Targets.of(rows, data.y)
        self.variance = np.einsum("ti,ti,i->t", self.y, self.y, self.mass)

    def penalty(self, w: np.ndarray) -> float:
        return ((self.l1 + self.l2 / 2 * abs(w)) * abs(w)).sum()

    def solution(self, at: _Point, mean: Any, spread: Any, steps: int, tol: Any) -> Solution:
        """Proven by the measure of `GramProblem`."""
        smooth = at.gradient + self.l2 * at.w
        residual = np.maximum(abs(smooth + self.l1 * np.sign(at.w)) - self.l1 * (at.w == 0), 0)
        objective = np.maximum(at.misfit, 0).sum() + (penalty := self.penalty(at.w))
        pull = np.sqrt(2 * np.maximum(at.misfit, self.eps * self.variance / 2))
        pull += 2 * self.eps * (abs(at.w) @ spread + abs(at.level)) / tol
        sizes = pull[:, None] * spread + np.sqrt(self.l2 * penalty) + self.l2 * abs(at.w)
        params = uncentred(at.w.T, at.level, mean)
        solution = proven(params, objective, ratio(residual, sizes).max(), steps, tol)
        return audited(solution, mean, 1, objective + self.variance.sum() * exact_share(self.eps))

    def tall(self, tol: np.ndarray) -> Solution:
        for dtype in dict.fromkeys([self.rows.dtype, np.dtype(np.float64)]):
            scatter, eps = Scatter.of(self.rows, dtype, y=self.y), np.finfo(dtype).eps
            spread = np.sqrt(abs(scatter.covariance.diagonal()))
            A, factor = scatter.covariance + np.diag(self.l2), None
            if self.l1.any():
                allowed = 64 * np.finfo(np.float64).eps * spread * np.sqrt(self.variance)
                try:
                    faces = ActiveSet(A, self.l1)
                    w = faces.minimum(np.zeros(len(A)), scatter.cross[0], allowed)
                    amplification = faces.factor.amplification if w.any() else 1.0
                except Declined:
                    continue
            else:
                factor = Factor.of(A)
                w, amplification = factor.solve(scatter.cross), factor.amplification
            if eps * amplification < _USABLE:
                break
        else:
            raise Declined
        w = np.atleast_2d(w).astype(self.rows.dtype).astype(np.float64)
        gradient = w @ scatter.covariance - scatter.cross
        misfit = (self.variance + ((gradient - scatter.cross) * w).sum(1)) / 2
        at, steps = _Point(w, self.origin, gradient, misfit), 1
        # The misfit of a close fit is a small difference of large terms.
        cancellation = ratio(np.square(w * spread).sum() / 2, abs(misfit.sum() + self.penalty(w)))
        if eps * max(amplification * bool(factor), cancellation) > _ACCURATE[self.rows.dtype]:
            at, steps = self._refined(at, scatter, factor, dtype)
        solution = self.solution(at, scatter.mean, spread, steps, tol)
        # Rounding large weights that nearly cancel can spoil what float64's products resolved.
        lost = self.eps**2 * np.square(at.w * spread).sum() / 2
        is_spoilt = dtype != self.rows.dtype and lost > HARMLESS * solution.objective
        return solution._replace(ill_conditioned=np.True_) if is_spoilt else solution

    def _refined(
        self, at: _Point, scatter: Scatter, factor: Factor | None, dtype: np.dtype
    ) -> tuple[_Point, int]:
        """With the residuals of the rows themselves, and with a factor corrected by those."""
        rows, offset = self.rows, scatter.offsets[0]

        def on_block(part: slice) -> tuple[Any, ...]:
            Z = rows.block(part, rows.centre, dtype)
            residuals = w @ Z.T + (level[:, None] - self.y[:, part])
            slopes = residuals * self.mass[part]
            return product(slopes.astype(dtype), Z), slopes.sum(1), (slopes * residuals).sum(1) / 2

        row_bytes, before = (rows.width + 4 * len(self.y)) * dtype.itemsize, np.inf
        parts = rows.parts(max(_BLOCK_BYTES // row_bytes, 256))
        with rows.threaded(row_bytes):
            for steps in range(2, _MOST_REFINEMENTS):
                w, level = at.w.astype(dtype), at.level - self.origin - at.w @ offset
                gradient, pull, misfit = rows.summed(on_block, parts)
                pull *= rows.intercept
                gradient -= pull[:, None] * offset
                at = _Point(at.w, at.level - pull, gradient, misfit - pull**2 / 2)
                if factor is None:
                    return at, steps
                step = factor.solve(gradient + self.l2 * at.w)
                size, scaled = abs(step * factor.scale).max(), abs(at.w * factor.scale).max()
                # Corrections that stop shrinking are rounding errors.
                if size <= 16 * self.eps * scaled or size > before / 4:
                    return at, steps
                w = (at.w - step).astype(rows.dtype).astype(np.float64)
                at, before = at._replace(w=w), size
        raise Declined

    def wide(self, tol: np.ndarray) -> Solution:
        """In the span of the rows, where the weights lie under a uniform penalty."""
        rows, roots = self.rows, np.sqrt(self.mass)
        for dtype in dict.fromkeys([rows.dtype, np.dtype(np.float64)]):
            Z = rows.block(slice(None), rows.centre, dtype)
            offset = self.mass.astype(dtype) @ Z * rows.intercept
            K = (Z @ Z.T) * roots * roots[:, None]
            scale = K.diagonal().copy()
            if rows.intercept:
                # Centring projects `roots` out. Its place is filled, so that K has a factor.
                pulled = K @ roots
                pulled -= roots * (pulled @ roots + K.trace() / len(K)) / 2
                K -= np.outer(pulled, roots) + np.outer(roots, pulled)
            factor = Factor.of(K + self.l2[0] * np.eye(len(K)))
            noise = np.finfo(dtype).eps * factor.amplification * (scale / factor.scale**2).max()
            if noise <= _ACCURATE[rows.dtype] * (1 if rows.dtype == np.float32 else 100):
                break
        else:
            raise Declined
        dual = factor.solve(self.y * roots) * roots
        w = dual.astype(dtype) @ Z - dual.sum(1, keepdims=True) * offset
        w = w.astype(rows.dtype).astype(np.float64)
        residuals = w.astype(dtype) @ Z.T - (w @ offset)[:, None] - self.y
        slopes = residuals * self.mass
        gradient = slopes.astype(dtype) @ Z - slopes.sum(1, keepdims=True) * offset
        spread = np.sqrt(np.einsum("i,ij,ij->j", self.mass.astype(dtype), Z, Z))
        at = _Point(w, self.origin, gradient, (slopes * residuals).sum(1) / 2)
        return self.solution(at, rows.centre + offset.astype(np.float64), spread, 1, tol)


def least_squares(
    data: Data, intercept: bool, l1: np.ndarray, l2: np.ndarray, options: Options
) -> Solution:
    """For strengths with an entry for each feature."""
    problem = _Problem(data, intercept, l1, l2)
    solver = coordinate_descent if l1.any() else direct
    tol = options.tolerance(data.X.dtype, **solver.TOLERANCES)
    is_wide = problem.rows.width >= problem.rows.count and not l1.any() and (l2 == l2[0]).all()
    require(is_wide or problem.rows.width <= 2 * problem.rows.count)
    solution = problem.wide(tol) if is_wide else problem.tall(tol)
    (w, b), shape = solution.params, data.y.shape[1:]
    params = solution.params._replace(w=w.reshape(-1, *shape), b=b.reshape(shape))
    return solution._replace(params=params)
