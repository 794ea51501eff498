"""Linear models: a per-row loss of `X @ w + b`, plus a penalty on `w`."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxlin import losses, penalties
from jaxlin._jax.functions import holds_users, interface, is_users, taken
from jaxlin._jax.module import part, shown_value, static
from jaxlin._jax.tracing import PyTree, array_module
from jaxlin.batch.executor import Footprint
from jaxlin.data.blocks import rows_at_once
from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.data.sparse import is_sparse
from jaxlin.data.target import Target
from jaxlin.interfaces.batchable import Batchable, Trials, with_strengths
from jaxlin.interfaces.component import Layout, Traits, prepared
from jaxlin.interfaces.model import Model, solved
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Predictor
from jaxlin.interfaces.validity import validated
from jaxlin.light.least_squares import least_squares as light_least_squares
from jaxlin.light.smooth import smooth
from jaxlin.linalg.design import Design, Linear
from jaxlin.problems.gram import GramProblem
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.linear_objective import MOST_SPARSE_GRAM_COLUMNS, hessian_is_cheap, total_loss
from jaxlin.problems.non_smooth import NonSmoothSum
from jaxlin.problems.solution import Options, Solution

_PRESETS: dict[Any, str] = {
    (losses.squared, "real"): "least_squares",
    (losses.cross_entropy, "logit"): "logistic",
}
_PROBE_ROWS = 16
_MOST_GRAM_FEATURES = 2048
_MOST_LIGHT_ENTRIES = 2**20
"""Past so many entries in its matrices, a fit takes longer than compiling it does."""
_NET = penalties.l1, penalties.l2
_COUPLED_ROWS = (
    "the loss of a row depends on other rows, which linear_model does not allow: "
    "fit a bare function loss(params, X, y) instead"
)
_COUPLED_WEIGHTS = (
    "the penalty's prox couples weights, and a NonSmooth penalty must be a sum of "
    "one term for each weight: fit a bare function with an optax optimizer instead"
)
_WRONG_PROX = (
    "the penalty's prox does not minimise penalty(v) + sum((v - w)**2 / step) / 2: "
    "a subclass that changes __call__ must change prox and face too"
)


class LinearModel(Model, Batchable):
    loss: Callable[..., Array] = part()
    penalty: Callable[[Array], Array] | None = part(default=None)
    inverse_link: Callable[[Array], Array] | None = part(default=None)
    intercept: bool = static(default=True)

    shares_rows = takes_sparse = True
    _problem_type: ClassVar[type[LinearProblem]] = LinearProblem

    @property
    def traits(self) -> Traits:
        return Traits(
            takes=lambda extra: interface(self.loss).takes(extra),
            many_targets=not losses.has_pieces(self.loss),
            loss=self.loss,
            # A user's loss may have several minima, among which a warm start would choose.
            strengths=() if is_users(self.loss) else ("penalty",),
            moments_suffice=losses.declared(self.loss).is_squared and self.target.kind == "real",
        )

    def zeros(self, data: Data) -> Linear:
        shape, dtype = self.target.score_shape(data.y), data.X.dtype
        return Linear(jnp.zeros((data.X.shape[1], *shape), dtype), jnp.zeros(shape, dtype))

    def _count_classes(self, params: Linear) -> int:
        return params.w.shape[1] if params.w.ndim > 1 else 2

    def decision_function(self, params: Linear, X: Array) -> Array:
        scores, xp = matmul(X, params.w), array_module(X, *params)
        return scores + xp.asarray(params.b)[None] if self.intercept else scores

    def link(self, scores: Array) -> Array:
        link = self.inverse_link or getattr(self.loss, "link", None)
        if link is None:
            return super().link(scores)
        linked = link(scores)
        if linked.ndim > scores.ndim and not self.target.has_classes:
            return linked[:, 1]
        one_sided = self.target.has_classes and linked.ndim == 1
        return array_module(linked).stack([1 - linked, linked], 1) if one_sided else linked

    def _mass(self, data: Data) -> Array:
        return data.counts / data.counts.sum()

    def objective(self, params: Linear, data: Data) -> Array:
        scores = self.decision_function(params, data.X)
        misfit = total_loss(self.loss, scores, data, self._mass(data))
        return misfit if self.penalty is None else misfit + self.penalty(params.w)

    def layout(self, X: Any, options: Options) -> Layout:
        return Layout.CENTRED if self.intercept else Layout.PADDED

    def has_light_fit(self, data: Data, options: Options) -> bool:
        (n, d), loss = data.X.shape, losses.declared(self.loss)
        kinds = {type(term) for term in penalties.terms(self.penalty)}
        scores = math.prod(self.target.score_shape(data.y))
        if self.traits.moments_suffice:
            side = d if penalties.l1 in kinds else min(n, d)
            is_lasso = scores == 1 and d < min(n, _MOST_GRAM_FEATURES)
            suits = kinds <= ({*_NET} if is_lasso else {penalties.l2})
            return suits and 64 * side**2 <= options.memory
        is_convex = self.target.has_classes or not loss.is_robust
        is_softmax = loss.is_log_odds and self.target.has_classes
        suits = is_convex and not losses.has_pieces(self.loss) and kinds <= {penalties.l2}
        suits &= is_softmax or not self.target.score_shape(data.y)
        entries = scores * (d + 1) ** 2
        return suits and d < n and entries <= min(_MOST_LIGHT_ENTRIES, options.memory // 64)

    def light_fit(self, data: Data, options: Options, start: Linear | None) -> Solution:
        l1, l2 = (penalties.strengths(self.penalty, kind, data.X.shape[1]) for kind in _NET)
        if self.traits.moments_suffice:
            return light_least_squares(data, self.intercept, l1, l2, options)
        data, shape = self.target.encoded(data), self.target.score_shape(data.y)
        return smooth(data, self.intercept, self.loss, shape, l2, start, options)

    def reusable(
        self, raw: Data, options: Options
    ) -> tuple[LinearProblem, Callable[..., Solution]]:
        """The problem, and `solve(model, start)` for this model under any penalty."""
        model, data = lax.stop_gradient((self, raw.replace(idle=None)))
        data, valid = validated(model.replace(penalty=None), data)
        data = prepared(model, data)
        problem = model.for_reuse(model.problem(data, model.zeros(data), options)).sharing_gram()

        def solve(live: LinearModel, start: Linear) -> Solution:
            own = problem.penalised(*lax.stop_gradient((live.penalty, start)))
            return solved(live, raw, own, options, valid & live.in_range(), None)

        return problem, solve

    def trials(self, data: Data, X: Any, options: Options, count: int) -> Trials:
        if count == 1 or "penalty" not in self.traits.strengths or options.solver is not None:
            return super().trials(data, X, options, count)
        solve = self.reusable(data, options)[1]

        def run(strengths: PyTree, start: Linear) -> tuple[Solution, Predictor]:
            solution = solve(with_strengths(self, strengths), start)
            return solution, self.predictor(solution, data, options)

        return Trials(run, self.zeros(data), data.X if X is None else X)

    def faults(self, data: Data) -> dict[str, Array]:
        found, non_smooth = {}, NonSmoothSum.of(penalties.terms(self.penalty))
        if is_users(self.loss):
            found[_COUPLED_ROWS] = _couples_rows(self, data)
        if non_smooth and holds_users(non_smooth):
            separable, consistent = non_smooth.probed(self.zeros(data).w)
            found |= {_COUPLED_WEIGHTS: ~separable, _WRONG_PROX: separable & ~consistent}
        return found

    def bind(self, outline: Outline) -> Self:
        self.require_room(outline)
        return super().bind(outline)

    def require_room(self, outline: Outline) -> None:
        if self.target.kind in ("class", "logit") and (classes := len(outline.classes)) > 2:
            outline.require(
                f"scores for {outline.rows:,} rows and {classes:,} classes",
                classes * (8 * outline.rows + 16 * outline.features),
                "check that y holds labels, and merge the rare ones",
            )

    def primal(
        self, data: Data, start: Linear, options: Options, design: Design | None = None
    ) -> LinearProblem:
        """The problem over the weights, with no shortcut."""
        design, mass = design or Design.of(data, self.intercept), self._mass(data)
        parts = self.loss, self.penalty, start, self.target.has_classes
        return self._problem_type(design, data, mass, *parts, options.memory)

    def problem(self, data: Data, start: Linear, options: Options) -> LinearProblem:
        """In fewer features or rows, where that leaves the solution as it is."""
        problem, (n, d) = self.primal(data, start, options), data.X.shape
        if options.is_descent or options.for_derivatives:
            return problem
        factorises = problem.is_least_squares or problem.piecewise
        factorises |= hessian_is_cheap(n, (n + 1) * jnp.size(start.b))
        if d > n and problem.is_uniform and factorises and not problem.design.is_sparse:
            square = problem.design.in_row_space().about_mean(data.counts)
            return self.primal(data, start, options, square)
        return self.for_reuse(problem) if problem.non_smooth else problem

    def for_reuse(self, problem: LinearProblem) -> LinearProblem:
        """The problem in the form that suits many steps or many penalties."""
        rows, columns = problem.design.shape
        simple = losses.declared(self.loss).is_squared and problem.start.ndim == 1
        small = problem.gram_fits and columns <= min(rows + 1, _MOST_GRAM_FEATURES)
        return GramProblem(problem) if simple and small and not problem.is_quadratic else problem

    def footprint(self, rows: int, data: Data) -> Footprint:
        d = data.X.shape[1] + 1
        if is_sparse(data.X):
            square = 4 * d**2 * (d <= MOST_SPARSE_GRAM_COLUMNS)
            numbers = 24 * rows + 24 * d + data.X.size // 2 + square
            return Footprint(numbers * data.X.dtype.itemsize)
        own_rows = (
            3 * rows if rows < len(data) or d > rows else 2 * min(rows, rows_at_once(4096, d))
        )
        return Footprint(data.X.dtype.itemsize * (24 * rows + own_rows * d + 4 * min(d, rows) ** 2))

    def __repr__(self) -> str:
        terms = {type(t).__name__: t for t in penalties.terms(self.penalty)}
        preset = _PRESETS.get((type(self.loss), self.target.kind))
        are_distinct = len(terms) == len(penalties.terms(self.penalty))
        plain = self.intercept and not self.inverse_link and are_distinct
        if preset and plain and set(terms) <= {"l1", "l2"}:
            return (
                f"{preset}({', '.join(f'{k}={shown_value(t.strength)}' for k, t in terms.items())})"
            )
        parts = {"penalty": self.penalty, "link": self.inverse_link}
        shown = "".join(f", {name}={value}" for name, value in parts.items() if value is not None)
        return f"linear_model({self.loss!r}{shown}{'' if self.intercept else ', intercept=False'})"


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
        target: how `y` reaches the loss: `"real"` (as it is), `"sign"` (-1/+1), `"binary"` (0/1) or
            `"class"` (an index, with K scores a row). By default `"real"`, or what a loss from
            `jaxlin.losses` declares.
        link: maps scores to predictions or, for a classifier, to probabilities.
        intercept: whether to fit `b`.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, whose parameters are a `Linear`.

    Example:
        >>> quartic = jl.linear_model(lambda scores, y: (scores - y) ** 4)
        >>> params = jl.Linear(w=np.array([2.0]), b=np.array(0.0))
        >>> print(quartic(params, [[0], [1]], [0, 4]))
        8.0
    """
    kind = target or losses.declared(loss).target
    meaning = Target.of(kind, n_classes, class_weight)
    return LinearModel(loss, penalty, link, intercept, target=meaning)


def _penalty(l1: Any, l2: Any) -> penalties.Penalty | None:
    if l1 is None:
        return None if l2 is None else penalties.l2(l2)
    return penalties.l1(l1) if l2 is None else penalties.l1(l1) + penalties.l2(l2)


def least_squares(*, l1: Any = None, l2: Any = None, intercept: bool = True) -> LinearModel:
    """Minimises the mean of `(y - X @ w - b)**2 / 2`, for `y` of shape (n,) or (n, targets).

    Args:
        l1: adds `l1 * sum(abs(w))`. It is one number, or one a feature.
        l2: adds `l2 / 2 * |w|**2`. It is one number, or one a feature.
        intercept: whether to fit `b`, which is never penalised.

    Returns:
        The model, whose parameters are a `Linear`.

    Example:
        >>> w, b = jl.fit(jl.least_squares(), [[0], [1], [2], [3]], [1, 3, 5, 7]).params
        >>> print(w.round(2), b.round(2))
        [2.] 1.0
    """
    return linear_model(losses.squared(), _penalty(l1, l2), intercept=intercept)


def lasso(l1: Any, *, intercept: bool = True) -> LinearModel:
    """Minimises `mean((y - X @ w - b)**2) / 2 + l1 * sum(abs(w))`.

    Args:
        l1: one number, or one a feature. It is scikit-learn's `alpha`.
        intercept: whether to fit `b`, which is never penalised.

    Returns:
        The model, whose parameters are a `Linear` with exact zeros.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> print(*(jl.fit(jl.lasso(l1), X, y).params.w.round(2) for l1 in (1.25, 3)))
        [1.] [0.]
    """
    return least_squares(l1=l1, intercept=intercept)


def ridge(l2: Any, *, intercept: bool = True) -> LinearModel:
    """Minimises `mean((y - X @ w - b)**2) / 2 + l2 / 2 * |w|**2`.

    Args:
        l2: one number, or one a feature. scikit-learn's `alpha` is `n * l2`.
        intercept: whether to fit `b`, which is never penalised.

    Returns:
        The model, whose parameters are a `Linear`.

    Example:
        >>> jl.fit(jl.ridge(1.25), [[0], [1], [2], [3]], [1, 3, 5, 7]).params.w.round(2)
        array([1.])
    """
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

    There is no penalty unless `l1` or `l2` is given.

    Args:
        l1: adds `l1 * sum(abs(w))`.
        l2: adds `l2 / 2 * |w|**2`. scikit-learn's `C` is `1 / (n * l2)`.
        intercept: whether to fit `b`, which is never penalised.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, whose parameters are a `Linear`.

    Example:
        >>> fit = jl.fit(jl.logistic(l2=0.1), [[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
        >>> print(fit.predict([[5]]), fit.predict_proba([[1.5]]).round(2))
        ['yes'] [[0.5 0.5]]
    """
    target = Target.of("logit", n_classes, class_weight)
    return LinearModel(losses.cross_entropy(), _penalty(l1, l2), None, intercept, target=target)
