"""Linear models and SVMs as pure JAX functions."""

from jaxlin import codes, kernels, losses, metrics, penalties, plots, solvers
from jaxlin.collinearity import vif
from jaxlin.design import Linear
from jaxlin.explanation import summary
from jaxlin.fitting import ConvergenceWarning, fit
from jaxlin.leave_one_out import ridge_loo
from jaxlin.models.calibrated import calibrated
from jaxlin.models.kernel_machine import Dual
from jaxlin.models.kernel_svm import kernel_ridge, kernel_svm, kernel_svr, one_class_svm
from jaxlin.models.lda import lda
from jaxlin.models.linear import lasso, least_squares, linear_model, logistic, ridge
from jaxlin.models.linear_svm import linear_svm
from jaxlin.models.multiclass import ecoc, one_vs_one, one_vs_rest
from jaxlin.models.multilabel import multilabel
from jaxlin.models.nystroem import nystroem
from jaxlin.models.pca import pca
from jaxlin.paths import path
from jaxlin.result import Fit
from jaxlin.risk import risk_bands, risk_scores
from jaxlin.solvers.base import Status
from jaxlin.tuning import tune

__all__ = [
    "ConvergenceWarning",
    "Dual",
    "Fit",
    "Linear",
    "Status",
    "calibrated",
    "codes",
    "ecoc",
    "fit",
    "kernel_ridge",
    "kernel_svm",
    "kernel_svr",
    "kernels",
    "lasso",
    "lda",
    "least_squares",
    "linear_model",
    "linear_svm",
    "logistic",
    "losses",
    "metrics",
    "multilabel",
    "nystroem",
    "one_class_svm",
    "one_vs_one",
    "one_vs_rest",
    "path",
    "pca",
    "penalties",
    "plots",
    "ridge",
    "ridge_loo",
    "risk_bands",
    "risk_scores",
    "solvers",
    "summary",
    "tune",
    "vif",
]
