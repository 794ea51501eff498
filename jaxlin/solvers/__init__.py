"""The exact solvers. `fit` picks one; pass `solver=jaxlin.solvers.newton()` to choose."""

from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.admm import admm
from jaxlin.solvers.augmented_lagrangian import augmented_lagrangian
from jaxlin.solvers.coordinate_descent import coordinate_descent
from jaxlin.solvers.direct import direct
from jaxlin.solvers.dual_gradient import dual_gradient
from jaxlin.solvers.eigen import eigen
from jaxlin.solvers.interior_point import interior_point
from jaxlin.solvers.kernel_cg import kernel_cg
from jaxlin.solvers.lbfgs import lbfgs
from jaxlin.solvers.loop import iterate
from jaxlin.solvers.newton import newton
from jaxlin.solvers.proximal import proximal
from jaxlin.solvers.smo import smo

__all__ = [
    "Options",
    "Solution",
    "admm",
    "augmented_lagrangian",
    "coordinate_descent",
    "direct",
    "dual_gradient",
    "eigen",
    "interior_point",
    "iterate",
    "kernel_cg",
    "lbfgs",
    "newton",
    "proximal",
    "smo",
]
