"""Linear models: a per-row loss of `X @ w + b`, plus a penalty on `w`."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin import losses, penalties
from jaxlin._base.blocks import rows_at_once
from jaxlin._base.data import Data
from jaxlin._base.functions import holds_users, interface, is_users, taken
from jaxlin._base.products import matmul
from jaxlin._base.programs import program
from jaxlin._base.pytree import PyTree, acts_as, part, shown_value, static
from jaxlin._base.resident import scalars
from jaxlin._base.room import Need
from jaxlin._base.sparse import is_sparse
from jaxlin._base.target import Target
from jaxlin.design import Design, Linear
from jaxlin.models.base import Model
from jaxlin.models.predictor import Predictor, Trials
from jaxlin.models.training import solved, validated
from jaxlin.solvers.base import Options, Solution, Solver
from jaxlin.solvers.coordinate_descent import coordinate_descent
from jaxlin.solvers.descent import Descent
from jaxlin.solvers.direct import direct
from jaxlin.solvers.dual_gradient import dual_gradient
from jaxlin.solvers.executor import Footprint
from jaxlin.solvers.gram_problem import GramProblem
from jaxlin.solvers.interior_point import interior_point
from jaxlin.solvers.kinks import Kinks
from jaxlin.solvers.lbfgs import lbfgs
from jaxlin.solvers.linear_problem import (
    MOST_SPARSE_GRAM_COLUMNS,
    LinearProblem,
    hessian_is_cheap,
    total_loss,
)
from jaxlin.solvers.newton import newton

_PRESETS: dict[Any, str] = {
    (losses.squared, "real"): "least_squares",
    (losses.cross_entropy, "logit"): "logistic",
}
_PROBE_ROWS = 16
_MOST_GRAM_FEATURES = 2048


class LinearModel(Model):
    loss: Callable[..., Array] = part()
    penalty: Callable[[Array], Array] | None = part(default=None)
    inverse_link: Callable[[Array], Array] | None = part(default=None)
    intercept: bool = static(default=True)
    shares_rows, strength_fields = True, ("penalty",)

    def zeros(self, data: Data) -> Linear:
        shape, dtype = self.target.score_shape(data.y), data.X.dtype
        return Linear(jnp.zeros((data.X.shape[1], *shape), dtype), jnp.zeros(shape, dtype))

    def count_classes(self, params: Linear) -> int:
        return params.w.shape[1] if params.w.ndim > 1 else 2

    def decision_function(self, params: Linear, X: Array) -> Array:
        scores = matmul(X, params.w)
        return scores + jnp.asarray(params.b)[None] if self.intercept else scores

    def link(self, scores: Array) -> Array:
        link = self.inverse_link or getattr(self.loss, "link", None)
        if link is None:
            return super().link(scores)
        linked = link(scores)
        if linked.ndim > scores.ndim and not self.target.has_classes:
            return linked[:, 1]
        one_sided = self.target.has_classes and linked.ndim == 1
        return jnp.stack([1 - linked, linked], axis=1) if one_sided else linked

    def margin_loss(self, scores: Array, sign: int) -> Array:
        data = Data(scores, jnp.full(len(scores), sign > 0, jnp.int32))
        y = (
            sign * jnp.ones_like(scores)
            if self.target.kind == "real"
            else self.target.encoded(data).y
        )
        if self.target.kind == "class":
            scores = jnp.stack([-scores, scores], axis=1) / 2
        return self.loss(scores, y)

    def _mass(self, data: Data) -> Array:
        return data.counts / data.counts.sum()

    def objective(self, params: Linear, data: Data) -> Array:
        scores = self.decision_function(params, data.X)
        misfit = total_loss(self.loss, scores, data, self._mass(data))
        return misfit if self.penalty is None else misfit + self.penalty(params.w)

    def held_out_loss(self, predictor: Predictor, data: Data, mass: Array) -> Array:
        if self.target.has_classes:
            return super().held_out_loss(predictor, data, mass)
        return total_loss(self.loss, predictor(data.X), data, mass)

    def arranged(self, data: Data) -> tuple[Self, Data]:
        return self, data

    def pads(self, data: Data) -> bool:
        return True

    def takes_centred(self, data: Data, options: Options) -> bool:
        return self.intercept

    @property
    def needs_only_moments(self) -> bool:
        return acts_as(self.loss, losses.squared) and self.target.kind == "real"

    def strengths(self) -> PyTree:
        # A user's loss may have several minima, among which a warm start would choose.
        return {} if is_users(self.loss) else super().strengths()

    def reusable(
        self, raw: Data, options: Options
    ) -> tuple[LinearProblem, Callable[..., Solution]]:
        """The problem, and `solve(model, start)` for this model under any penalty."""
        model, data = lax.stop_gradient((self, raw.replace(idle=None)))
        data, valid = validated(model.replace(penalty=None), data)
        data = model.prepared(data)
        problem = model.for_reuse(model.problem(data, model.zeros(data), options))

        def solve(live: LinearModel, start: Linear) -> Solution:
            own = problem.penalised(*lax.stop_gradient((live.penalty, start)))
            return solved(live, raw, own, options, valid & live.in_range(), None)

        return problem, solve

    def trials(self, data: Data, X: Any, options: Options, count: int) -> Trials:
        if count == 1 or "penalty" not in self.strengths() or options.solver is not None:
            return super().trials(data, X, options, count)
        solve = self.reusable(data, options)[1]

        def run(strengths: PyTree, start: Linear) -> tuple[Solution, Predictor]:
            solution = solve(self.with_strengths(strengths), start)
            return solution, self.predictor(solution, data, options)

        return Trials(run, self.zeros(data), data.X if X is None else X)

    def check(self, data: Data, options: Options) -> None:
        if is_users(self.loss) and scalars(_couples_rows(self, data)):
            raise ValueError(
                "the loss of a row depends on other rows, which linear_model does not allow: "
                "fit a bare function loss(params, X, y) instead"
            )

        kinks = Kinks.of(penalties.terms(self.penalty))
        shape = data.X.shape[1], *self.target.score_shape(data.y)
        if holds_users(kinks):
            separable, consistent = scalars(_probed(kinks, np.zeros(shape, data.X.dtype)))
            if not separable:
                raise ValueError(
                    "the penalty's prox couples weights, and a NonSmooth penalty must be a sum of "
                    "one term for each weight: fit a bare function with an optax optimizer instead"
                )
            if not consistent:
                raise ValueError(
                    "the penalty's prox does not minimise penalty(v) + sum((v - w)**2 / step) / 2: "
                    "a subclass that changes __call__ must change prox and face too"
                )

    def takes(self, extra: str) -> bool:
        return interface(self.loss).takes(extra)

    @property
    def takes_many_targets(self) -> bool:
        return not losses.has_pieces(self.loss)

    def needs(self, classes: int, data: Data) -> Iterator[Need]:
        if self.target.kind in ("class", "logit") and classes > 2:
            yield Need(
                f"scores for {len(data):,} rows and {classes:,} classes",
                classes * (8 * len(data) + 16 * data.X.shape[1]) * data.X.dtype.itemsize,
                "check that y holds labels, and merge the rare ones",
            )

    def in_domain(self, data: Data) -> tuple[Any, str]:
        if isinstance(self.loss, losses.Loss):
            return self.loss.in_domain(data.y, **data.extras), self.loss.domain
        return True, ""

    def plain_problem(self, data: Data, start: Linear, options: Options) -> LinearProblem:
        return self._posed(Design.of(data, self.intercept), data, start, options)

    def _posed(self, design: Design, data: Data, start: Linear, options: Options) -> LinearProblem:
        mass, classifier = self._mass(data), self.target.has_classes
        return LinearProblem(
            design, data, mass, self.loss, self.penalty, start, classifier, options.memory
        )

    def problem(self, data: Data, start: Linear, options: Options) -> LinearProblem:
        """In fewer features or rows, where that leaves the solution as it is."""
        problem, (n, d) = (
            self._posed(Design.of(data, self.intercept), data, start, options),
            data.X.shape,
        )
        if isinstance(options.solver, Descent):
            return problem
        factorises = problem.is_least_squares or problem.piecewise
        factorises |= hessian_is_cheap(n, (n + 1) * jnp.size(start.b))
        if d > n and problem.is_uniform and factorises and not problem.design.is_sparse:
            return self._posed(
                problem.design.in_row_space().about_mean(data.counts), data, start, options
            )
        return self.for_reuse(problem) if problem.kinks else problem

    def for_reuse(self, problem: LinearProblem) -> LinearProblem:
        """The problem in the form that suits many steps or many penalties."""
        rows, columns = problem.design.shape
        simple = acts_as(self.loss, losses.squared) and problem.start.ndim == 1
        small = problem.gram_fits and columns <= min(rows + 1, _MOST_GRAM_FEATURES)
        return GramProblem(problem) if simple and small and not problem.is_quadratic else problem

    def default_solver(self, problem: LinearProblem) -> Solver:
        if problem.piecewise:
            return interior_point() if problem.gram_fits else dual_gradient()
        if problem.kinks:
            return coordinate_descent()
        if direct().refusal(problem) is None:
            return direct()
        cheap = problem.is_quadratic or problem.hessian_is_cheap
        return newton() if cheap else lbfgs()

    def footprint(self, rows: int, data: Data) -> Footprint:
        d = data.X.shape[1] + 1
        if is_sparse(data.X):
            square = 4 * d**2 * (d <= MOST_SPARSE_GRAM_COLUMNS)
            return Footprint(
                data.X.dtype.itemsize * (24 * rows + 24 * d + data.X.size // 2 + square)
            )
        own_rows = (
            3 * rows if rows < len(data) or d > rows else 2 * min(rows, rows_at_once(4096, d))
        )
        return Footprint(data.X.dtype.itemsize * (24 * rows + own_rows * d + 4 * min(d, rows) ** 2))

    def __repr__(self) -> str:
        terms = {type(t).__name__: t for t in penalties.terms(self.penalty)}
        preset = _PRESETS.get((type(self.loss), self.target.kind))
        plain = (
            self.intercept
            and not self.inverse_link
            and len(terms) == len(penalties.terms(self.penalty))
        )
        if preset and plain and set(terms) <= {"l1", "l2"}:
            return (
                f"{preset}({', '.join(f'{k}={shown_value(t.strength)}' for k, t in terms.items())})"
            )
        parts = {"penalty": self.penalty, "link": self.inverse_link}
        shown = "".join(f", {name}={value}" for name, value in parts.items() if value is not None)
        return f"linear_model({self.loss!r}{shown}{'' if self.intercept else ', intercept=False'})"


@program
def _couples_rows(model: LinearModel, data: Data) -> Array:
    """Whether changing half of some rows changes the losses of the other half."""
    some = data.take(jnp.linspace(0, len(data) - 1, _PROBE_ROWS).astype(jnp.int32))
    some = model.target.encoded(some)
    shape = (_PROBE_ROWS, *model.target.score_shape(data.y))
    scores = 0.5 + jnp.cos(jnp.arange(1, jnp.zeros(shape).size + 1, dtype=data.X.dtype)) / 3
    scores = scores.reshape(shape)
    total_loss(model.loss, scores, some, some.counts)
    rows = jnp.arange(_PROBE_ROWS) // 2 * 2
    changed = some.take(rows)
    before = model.loss(scores, some.y, **taken(model.loss, some.extras))[::2]
    after = model.loss(scores[rows], changed.y, **taken(model.loss, changed.extras))[::2]
    return (jnp.abs(after - before) > 1e-4 * (1 + jnp.abs(before))).any()


@program
def _probed(kinks: Any, like: Any) -> tuple[Array, Array]:
    return kinks.probed(like)


def linear_model(
    loss: Callable[..., Array],
    penalty: Callable[[Array], Array] | None = None,
    target: str | None = None,
    link: Callable[[Array], Array] | None = None,
    intercept: bool = True,
    *,
    n_classes: int | None = None,
    class_weight: Any = None,
) -> LinearModel:
    """Minimises `sum(weights * loss(X @ w + b, y)) / sum(weights) + penalty(w)`.

    Args:
        loss: `loss(scores, y, **extras)`, one value a row, each from that row alone.
        penalty: `penalty(w)`, one number. The intercept is never penalised.
        target: how `y` reaches the loss: `"real"` (as it is), `"sign"` (-1/+1), `"binary"` (0/1)
            or `"class"` (an index, with K scores a row). By default `"real"`, or what a loss from
            `jaxlin.losses` declares.
        link: maps scores to predictions or, for a classifier, to probabilities.
        intercept: whether to fit `b`.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.
    """
    kind = target or (loss.target if isinstance(loss, losses.Loss) else "real")
    return LinearModel(Target.of(kind, n_classes, class_weight), loss, penalty, link, intercept)


def _penalty(l1: Any, l2: Any) -> penalties.Penalty | None:
    if l1 is None:
        return None if l2 is None else penalties.l2(l2)
    return penalties.l1(l1) if l2 is None else penalties.l1(l1) + penalties.l2(l2)


def least_squares(*, l1: Any = None, l2: Any = None, intercept: bool = True) -> LinearModel:
    """Minimises the mean of `(y - X @ w - b)**2 / 2`, for `y` of shape (n,) or (n, targets).

    `l1` and `l2` add `l1 * sum(abs(w))` and `l2 / 2 * |w|**2`; each is a number or one a feature.
    """
    return linear_model(losses.squared(), _penalty(l1, l2), intercept=intercept)


def lasso(l1: Any, *, intercept: bool = True) -> LinearModel:
    """Least squares plus `l1 * sum(abs(w))`. `l1` is scikit-learn's `alpha`."""
    return least_squares(l1=l1, intercept=intercept)


def ridge(l2: Any, *, intercept: bool = True) -> LinearModel:
    """Least squares plus `l2 / 2 * |w|**2`. scikit-learn's `alpha` is `n * l2`."""
    return least_squares(l2=l2, intercept=intercept)


def logistic(
    *,
    l1: Any = None,
    l2: Any = None,
    intercept: bool = True,
    n_classes: int | None = None,
    class_weight: Any = None,
) -> LinearModel:
    """Minimises the mean cross-entropy: logistic for two classes, and softmax for more.

    There is no penalty unless `l1` or `l2` is given. scikit-learn's `C` is `1 / (n * l2)`.
    """
    target = Target.of("logit", n_classes, class_weight)
    return LinearModel(target, losses.cross_entropy(), _penalty(l1, l2), intercept=intercept)
