"""The solver that suits a problem."""

from jaxlin._jax.devices import on_accelerator
from jaxlin.problems.base import Problem
from jaxlin.problems.dual import DualProblem
from jaxlin.problems.eigen import EigenProblem
from jaxlin.problems.joint_hinge import JointHinge
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.proximal import ProximalProblem
from jaxlin.problems.smooth import SmoothProblem
from jaxlin.solvers.admm import admm
from jaxlin.solvers.augmented_lagrangian import augmented_lagrangian
from jaxlin.solvers.base import Solver
from jaxlin.solvers.coordinate_descent import coordinate_descent
from jaxlin.solvers.direct import direct
from jaxlin.solvers.dual_gradient import dual_gradient
from jaxlin.solvers.eigen import eigen
from jaxlin.solvers.interior_point import interior_point
from jaxlin.solvers.kernel_cg import kernel_cg
from jaxlin.solvers.lbfgs import lbfgs
from jaxlin.solvers.newton import newton
from jaxlin.solvers.proximal import proximal
from jaxlin.solvers.smo import smo


def default_solver(problem: Problem) -> Solver:
    match problem:
        case EigenProblem():
            return eigen()
        case ProximalProblem():
            return proximal()
        case JointHinge():
            return augmented_lagrangian()
        case DualProblem():
            on_sets = admm() if on_accelerator() else smo()
            return on_sets if problem.nugget is None else kernel_cg()
        case LinearProblem(piecewise=True):
            return interior_point() if problem.gram_fits else dual_gradient()
        case LinearProblem() if problem.non_smooth:
            return coordinate_descent()
        case LinearProblem() if direct().refusal(problem) is None:
            return direct()
        case LinearProblem(is_quadratic=True):
            return newton()
        case SmoothProblem(hessian_is_cheap=True):
            return newton()
    return lbfgs()
