"""Linear models and SVMs as pure JAX functions.

The examples assume `import jax, jax.numpy as jnp, numpy as np, jaxlin as jl`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxlin import codes, kernels, losses, metrics, penalties, solvers
from jaxlin._jax.module import number, static
from jaxlin.data.dataset import Data
from jaxlin.data.target import Target
from jaxlin.explanation.collinearity import vif
from jaxlin.explanation.risk import risk_bands, risk_scores
from jaxlin.explanation.summary import summary
from jaxlin.host.fitting import ConvergenceWarning, fit
from jaxlin.host.result import Fit
from jaxlin.host.sharding import shard
from jaxlin.interfaces.batchable import Batchable
from jaxlin.interfaces.component import Traits
from jaxlin.interfaces.estimator import Estimator
from jaxlin.interfaces.model import Model
from jaxlin.interfaces.transform import Sampler, Transform
from jaxlin.linalg.design import Linear
from jaxlin.models.crammer_singer import crammer_singer
from jaxlin.models.kernel_machine import Dual
from jaxlin.models.kernel_svm import kernel_ridge, kernel_svm, kernel_svr, one_class_svm
from jaxlin.models.lda import lda
from jaxlin.models.linear_svm import linear_svm
from jaxlin.models.nystroem import nystroem
from jaxlin.models.pca import pca
from jaxlin.models.penalised import penalised
from jaxlin.models.presets import lasso, least_squares, linear_model, logistic, ridge
from jaxlin.problems.solution import Status
from jaxlin.reading.sparse import sparse
from jaxlin.selection.cross_validation import cross_validate
from jaxlin.selection.leave_one_out import leave_one_out
from jaxlin.selection.paths import path
from jaxlin.selection.resampling import resample
from jaxlin.selection.ridge_loo import ridge_loo
from jaxlin.selection.search import grid_search
from jaxlin.selection.splitting import train_test_split
from jaxlin.selection.time_folds import time_folds
from jaxlin.selection.tuning import tune
from jaxlin.solvers.base import Solver
from jaxlin.steps.impute import impute
from jaxlin.steps.on_columns import on_columns
from jaxlin.steps.one_hot import one_hot
from jaxlin.steps.polynomial import polynomial
from jaxlin.steps.samplers import oversample, undersample
from jaxlin.steps.scalers import min_max, standardize
from jaxlin.steps.smote import smote
from jaxlin.steps.splines import splines
from jaxlin.storage.files import load, save
from jaxlin.streaming.exact import fit_stream
from jaxlin.streaming.online import partial_fit
from jaxlin.streaming.source import BatchError
from jaxlin.wrappers.calibrated import calibrated
from jaxlin.wrappers.easy_ensemble import easy_ensemble
from jaxlin.wrappers.multiclass import ecoc, one_vs_one, one_vs_rest
from jaxlin.wrappers.multilabel import multilabel
from jaxlin.wrappers.pipeline import pipeline
from jaxlin.wrappers.thresholded import move_threshold

if TYPE_CHECKING:
    from jaxlin import plots

__all__ = [
    "BatchError",
    "Batchable",
    "ConvergenceWarning",
    "Data",
    "Dual",
    "Estimator",
    "Fit",
    "Linear",
    "Model",
    "Sampler",
    "Solver",
    "Status",
    "Target",
    "Traits",
    "Transform",
    "calibrated",
    "codes",
    "crammer_singer",
    "cross_validate",
    "easy_ensemble",
    "ecoc",
    "fit",
    "fit_stream",
    "grid_search",
    "impute",
    "kernel_ridge",
    "kernel_svm",
    "kernel_svr",
    "kernels",
    "lasso",
    "lda",
    "least_squares",
    "leave_one_out",
    "linear_model",
    "linear_svm",
    "load",
    "logistic",
    "losses",
    "metrics",
    "min_max",
    "move_threshold",
    "multilabel",
    "number",
    "nystroem",
    "on_columns",
    "one_class_svm",
    "one_hot",
    "one_vs_one",
    "one_vs_rest",
    "oversample",
    "partial_fit",
    "path",
    "pca",
    "penalised",
    "penalties",
    "pipeline",
    "plots",
    "polynomial",
    "resample",
    "ridge",
    "ridge_loo",
    "risk_bands",
    "risk_scores",
    "save",
    "shard",
    "smote",
    "solvers",
    "sparse",
    "splines",
    "standardize",
    "static",
    "summary",
    "time_folds",
    "train_test_split",
    "tune",
    "undersample",
    "vif",
]


def __getattr__(name: str) -> Any:
    if name in ("plots", "sklearn"):
        return import_module(f"jaxlin.{name}")
    raise AttributeError(f"module 'jaxlin' has no attribute {name!r}")
