"""The file format: the tag of each type that a fit can hold, and the fields that are stored.

Tags and stored names never change. After a rename, write a field as `stored=attribute`. A new
field, or a new meaning for one, takes a new format version and a migration.
"""

from collections.abc import Callable
from typing import Any

from jaxlin import codes, kernels, losses, metrics, penalties
from jaxlin.data.chunks import Chunks
from jaxlin.data.sparse import Sparse
from jaxlin.data.target import Target
from jaxlin.host.moments import Moments
from jaxlin.interfaces.predictor import Projection, Scorer, Stacked
from jaxlin.interfaces.transform import Transformer
from jaxlin.linalg.design import Linear
from jaxlin.losses.classification import joint_hinge
from jaxlin.metrics.calling import Measure
from jaxlin.models.bare import Bare
from jaxlin.models.crammer_singer import CrammerSinger
from jaxlin.models.dispersion import Dispersed
from jaxlin.models.expansion import Expansion
from jaxlin.models.kernel_machine import Dual
from jaxlin.models.kernel_svm import KernelRidge, KernelSVM, KernelSVR, OneClassSVM
from jaxlin.models.lda import LDA, Discriminant, LDADetails
from jaxlin.models.linear import LinearModel
from jaxlin.models.linear_svm import LinearSVM
from jaxlin.models.nystroem import Landmarks, Nystroem
from jaxlin.models.pca import PCA, PCADetails
from jaxlin.models.penalised import Penalised
from jaxlin.models.sparse_kernel import Indexed
from jaxlin.problems.solution import Solution
from jaxlin.problems.support import SVMDetails
from jaxlin.reading.columns import Categories, Columns
from jaxlin.solvers.runs import Run, Watch
from jaxlin.solvers.shuffle import Cursor
from jaxlin.steps.function import FunctionStep
from jaxlin.steps.impute import Impute
from jaxlin.steps.on_columns import OnColumns, Placed
from jaxlin.steps.one_hot import OneHot
from jaxlin.steps.polynomial import Polynomial
from jaxlin.steps.samplers import Oversample, Undersample
from jaxlin.steps.scalers import MinMax, Scaling, Standardize
from jaxlin.steps.smote import Smote
from jaxlin.steps.splines import Splines
from jaxlin.streaming.online import Online
from jaxlin.streaming.pieces import Spread
from jaxlin.streaming.recursive import Memory
from jaxlin.streaming.stochastic import Reach
from jaxlin.streaming.totals import Totals
from jaxlin.wrappers.calibrated import Calibrated, Platt, Probable
from jaxlin.wrappers.chain import Chain
from jaxlin.wrappers.easy_ensemble import Averaged, EasyEnsemble
from jaxlin.wrappers.multiclass import Decoded, Multiclass
from jaxlin.wrappers.multilabel import LabelScores, Multilabel
from jaxlin.wrappers.pipeline import Pipeline
from jaxlin.wrappers.thresholded import Moved, Shifted, Thresholded

TYPES: dict[str, tuple[type, str]] = {
    # The data.
    "Chunks": (Chunks, "values place line first"),
    "Sparse": (Sparse, "by_row by_column scale shift"),
    "Categories": (Categories, "position labels coded has_missing"),
    "Columns": (Columns, "names categories strict"),
    "Target": (Target, "kind n_classes balanced weighted_labels class_weight"),
    "Linear": (Linear, "w b"),
    "Moments": (Moments, "weight mean root"),
    # Losses, penalties, kernels and metrics.
    "squared": (losses.squared, ""),
    "huber": (losses.huber, "delta"),
    "quantile": (losses.quantile, "q"),
    "epsilon_insensitive": (losses.epsilon_insensitive, "epsilon"),
    "poisson": (losses.poisson, ""),
    "gamma": (losses.gamma, ""),
    "squared_hinge": (losses.squared_hinge, ""),
    "hinge": (losses.hinge, ""),
    "cross_entropy": (losses.cross_entropy, ""),
    "tweedie": (losses.tweedie, "power"),
    "negative_binomial": (losses.negative_binomial, "dispersion"),
    "binomial": (losses.binomial, ""),
    "joint_hinge": (joint_hinge, ""),
    "total_variation": (penalties.total_variation, "strength"),
    "slope": (penalties.slope, "strength"),
    "nuclear": (penalties.nuclear, "strength"),
    "simplex": (penalties.simplex, "total"),
    "mcp": (penalties.mcp, "strength gamma"),
    "ScaledNonSmooth": (penalties.ScaledNonSmooth, "strength penalty"),
    "Sum": (penalties.Sum, "terms"),
    "Scaled": (penalties.Scaled, "strength penalty"),
    "l2": (penalties.l2, "strength"),
    "l1": (penalties.l1, "strength"),
    "bounds": (penalties.bounds, "lower upper"),
    "non_negative": (penalties.non_negative, ""),
    "GroupLasso": (penalties.GroupLasso, "strength size group count largest"),
    "_Constant": (kernels.Constant, "factor"),
    "_Combined": (kernels.Combined, "symbol left right"),
    "_Plain": (kernels.Pairwise, "function"),
    "linear": (kernels.linear, ""),
    "_CentredLinear": (kernels.CentredLinear, ""),
    "polynomial": (kernels.polynomial, "degree gamma coef0"),
    "sigmoid": (kernels.sigmoid, "gamma coef0"),
    "precomputed": (kernels.precomputed, ""),
    "_Numbered": (kernels.Numbered, ""),
    "laplacian": (kernels.laplacian, "gamma"),
    "rbf": (kernels.rbf, "gamma"),
    "Measure": (Measure, "function keywords name needs greater_is_better flipped numbers"),
    # Models, and what their fits keep.
    "Solution": (
        Solution,
        "params objective error steps status fragile=ill_conditioned history state details",
    ),
    "Scorer": (Scorer, "model params stacked"),
    "Stacked": (Stacked, "each"),
    "Projection": (Projection, "origin directions"),
    "Bare": (Bare, "target function rests"),
    "Penalised": (Penalised, "names terms"),
    "Run": (Run, "point optimizer cursor count reach key final recipe watch history validation"),
    "Watch": (Watch, "best value step idle has_stopped"),
    "Cursor": (Cursor, "epoch position"),
    "LinearModel": (LinearModel, "target loss penalty inverse_link intercept has_offset has_size"),
    "Dispersed": (Dispersed, ""),
    "CrammerSinger": (CrammerSinger, "C"),
    "PCADetails": (PCADetails, "mean explained_variance explained_variance_ratio"),
    "PCA": (PCA, "target n_components count"),
    "LDADetails": (
        LDADetails,
        "means counts priors shrinkage explained_variance_ratio scatter residuals",
    ),
    "_Discriminant": (Discriminant, "origin directions means priors n_components"),
    "LDA": (LDA, "target shrinkage priors ledoit_wolf n_components spherical rows"),
    "Multiclass": (Multiclass, "target inner name make_code decoding distance code rows"),
    "_Decoded": (Decoded, "model columns present"),
    "Platt": (Platt, "inner slope offset"),
    "Calibrated": (Calibrated, "target inner count"),
    "_Probable": (Probable, "model inner slope offset present"),
    "Moved": (Moved, "inner shift"),
    "Thresholded": (Thresholded, "target inner costs metric count"),
    "_Shifted": (Shifted, "model inner shift"),
    "Expansion": (Expansion, "kernel vectors coefficients group machines b memory"),
    "SVMDetails": (
        SVMDetails,
        "multipliers slacks margin primal_objective dual_objective kkt_violation "
        "w support support_vectors",
    ),
    "Indexed": (Indexed, "kernel matrix"),
    "Dual": (Dual, "alpha b"),
    "KernelSVM": (KernelSVM, "target kernel gram C"),
    "KernelSVR": (KernelSVR, "target kernel gram C epsilon"),
    "OneClassSVM": (OneClassSVM, "target kernel gram nu"),
    "KernelRidge": (KernelRidge, "target kernel gram l2"),
    "LinearSVM": (LinearSVM, "target loss penalty inverse_link intercept C"),
    "Multilabel": (Multilabel, "target inner"),
    "_Columns": (LabelScores, "columns certain"),
    "_Features": (Landmarks, "origin directions kernel landmarks"),
    "Nystroem": (Nystroem, "target kernel count"),
    # Steps.
    "Transformer": (Transformer, "step params"),
    "Impute": (Impute, "target statistic value"),
    "OneHot": (OneHot, "target named drop_first strict categories is_compact"),
    "Splines": (Splines, "target count degree"),
    "FunctionStep": (FunctionStep, "target function name count"),
    "OnColumns": (OnColumns, "target step wanted chosen anchors"),
    "Placed": (Placed, "step inner"),
    "Undersample": (Undersample, "target ratio"),
    "Oversample": (Oversample, "target ratio"),
    "Scaling": (Scaling, "centre scale"),
    "Standardize": (Standardize, "target spared"),
    "MinMax": (MinMax, "target spared low high"),
    "Smote": (Smote, "target ratio k few room"),
    "Chain": (Chain, "maps inner inner_transforms"),
    "Pipeline": (Pipeline, "target inner steps sparing"),
    "_Mean": (Averaged, "each"),
    "EasyEnsemble": (EasyEnsemble, "target inner count quota"),
    "Polynomial": (Polynomial, "target degree crosses_only"),
    # Streams.
    "Spread": (Spread, "weight mean variance"),
    "Memory": (Memory, "centre value gradient hessian"),
    "Reach": (Reach, "level logs terms"),
    "Online": (Online, "solver batch_size rows spread seen leaves lead reach memory"),
    "Totals": (
        Totals,
        "model wants_ranges wants_moments rows target_shape labels weights moments spread extremes",
    ),
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "jaxlin.codes.dense_random": codes.dense_random,
    "jaxlin.codes.exhaustive": codes.exhaustive,
    "jaxlin.codes.one_vs_one": codes.one_vs_one,
    "jaxlin.codes.one_vs_rest": codes.one_vs_rest,
    "jaxlin.codes.sparse_random": codes.sparse_random,
    "jaxlin.metrics.accuracy": metrics.accuracy,
    "jaxlin.metrics.auc": metrics.auc,
    "jaxlin.metrics.average_precision": metrics.average_precision,
    "jaxlin.metrics.balanced_accuracy": metrics.balanced_accuracy,
    "jaxlin.metrics.confusion_matrix": metrics.confusion_matrix,
    "jaxlin.metrics.binomial_deviance": metrics.binomial_deviance,
    "jaxlin.metrics.gamma_deviance": metrics.gamma_deviance,
    "jaxlin.metrics.pinball": metrics.pinball,
    "jaxlin.metrics.poisson_deviance": metrics.poisson_deviance,
    "jaxlin.metrics.tweedie_deviance": metrics.tweedie_deviance,
    "jaxlin.metrics.f1": metrics.f1,
    "jaxlin.metrics.log_loss": metrics.log_loss,
    "jaxlin.metrics.mae": metrics.mae,
    "jaxlin.metrics.mse": metrics.mse,
    "jaxlin.metrics.precision": metrics.precision,
    "jaxlin.metrics.precision_recall_curve": metrics.precision_recall_curve,
    "jaxlin.metrics.r2": metrics.r2,
    "jaxlin.metrics.recall": metrics.recall,
    "jaxlin.metrics.roc_curve": metrics.roc_curve,
}

TAGS = {kind: tag for tag, (kind, _) in TYPES.items()}


def attributes(kind: type) -> dict[str, str]:
    """By stored name. A user's subclass has those of the types that it derives from."""
    fields = (
        field for base in kind.__mro__ if base in TAGS for field in TYPES[TAGS[base]][1].split()
    )
    return {field.partition("=")[0]: field.rpartition("=")[2] for field in fields}
