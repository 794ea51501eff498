"""Value and gradient of a score with respect to a hyperparameter, beside the fit alone."""

from dataclasses import dataclass

MODELS = {
    "ridge": lambda jl, a: jl.ridge(a),
    "lasso": lambda jl, a: jl.lasso(a),
    "logistic": lambda jl, a: jl.logistic(l2=a),
    "softmax": lambda jl, a: jl.logistic(l2=a, n_classes=5),
    "linear SVM": lambda jl, a: jl.linear_svm(a),
    "RBF SVM": lambda jl, a: jl.kernel_svm(jl.kernels.rbf(a)),
}


@dataclass
class Gradient:
    """The speed-up is the fit's time over the gradient's, so 0.5 is twice the time."""

    model: str

    def contenders(self):
        def prepare(differentiate):
            def prepared(X, y):
                import jax

                import jaxlin as jl

                def score(a, X, y):
                    fit = jl.fit(MODELS[self.model](jl, a), X, y)
                    return (fit.decision_function(X[:1000]) ** 2).mean()

                run = jax.jit(jax.value_and_grad(score) if differentiate else score)

                def call():
                    with jax.enable_x64(X.dtype == "float64"):
                        return jax.device_get(run(0.01, X, y))

                return call, lambda result: result[0] + 0 * result[1] if differentiate else result

            return prepared

        return {"jaxlin with gradient": prepare(True), "the fit alone": prepare(False)}

    def objective(self, answer, **_):
        return float(answer)
