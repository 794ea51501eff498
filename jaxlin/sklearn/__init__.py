"""scikit-learn's estimators, fitted by jaxlin.

Each class derives from its namesake, and so has the installed version's parameters and defaults.
"""

from jaxlin.sklearn.elastic_net_cv import ElasticNetCV, LassoCV
from jaxlin.sklearn.kernel_svm import SVC, SVR
from jaxlin.sklearn.lda import LinearDiscriminantAnalysis
from jaxlin.sklearn.least_squares import ElasticNet, Lasso, LinearRegression, Ridge
from jaxlin.sklearn.linear_svm import LinearSVC
from jaxlin.sklearn.logistic import LogisticRegression
from jaxlin.sklearn.logistic_cv import LogisticRegressionCV
from jaxlin.sklearn.ridge_cv import RidgeCV
from jaxlin.sklearn.sgd import SGDClassifier, SGDRegressor
from jaxlin.sklearn.wrappers import Classifier, Regressor

__all__ = [
    "SVC",
    "SVR",
    "Classifier",
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearDiscriminantAnalysis",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Regressor",
    "Ridge",
    "RidgeCV",
    "SGDClassifier",
    "SGDRegressor",
]
