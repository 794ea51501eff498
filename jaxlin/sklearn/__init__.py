"""scikit-learn's estimators, fitted by jaxlin.

Each class derives from its namesake, and so has the installed version's parameters and defaults.
"""

from jaxlin.sklearn.elastic_net_cv import ElasticNetCV, LassoCV
from jaxlin.sklearn.glm import GammaRegressor, PoissonRegressor, QuantileRegressor, TweedieRegressor
from jaxlin.sklearn.kernel_ridge import KernelRidge
from jaxlin.sklearn.kernel_svm import SVC, SVR, OneClassSVM
from jaxlin.sklearn.lda import LinearDiscriminantAnalysis
from jaxlin.sklearn.least_squares import ElasticNet, Lasso, LinearRegression, MultiTaskLasso, Ridge
from jaxlin.sklearn.linear_svm import LinearSVC, LinearSVR
from jaxlin.sklearn.logistic import LogisticRegression
from jaxlin.sklearn.logistic_cv import LogisticRegressionCV
from jaxlin.sklearn.ridge_classifier import RidgeClassifier, RidgeClassifierCV
from jaxlin.sklearn.ridge_cv import RidgeCV
from jaxlin.sklearn.sgd import SGDClassifier, SGDRegressor
from jaxlin.sklearn.wrappers import Classifier, Regressor

__all__ = [
    "SVC",
    "SVR",
    "Classifier",
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "KernelRidge",
    "Lasso",
    "LassoCV",
    "LinearDiscriminantAnalysis",
    "LinearRegression",
    "LinearSVC",
    "LinearSVR",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MultiTaskLasso",
    "OneClassSVM",
    "PoissonRegressor",
    "QuantileRegressor",
    "Regressor",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "SGDClassifier",
    "SGDRegressor",
    "TweedieRegressor",
]
