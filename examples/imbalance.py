"""The ways to deal with a rare class, side by side on the same folds."""

from sklearn.datasets import make_classification

import jaxlin as jl

X, y = make_classification(4000, 8, weights=[0.96], random_state=0)
plain = jl.logistic(l2=1e-3)
models = {
    "nothing": plain,
    "class weights": jl.logistic(l2=1e-3, class_weight="balanced"),
    "undersampling": jl.pipeline(jl.undersample(), plain),
    "oversampling": jl.pipeline(jl.oversample(), plain),
    "SMOTE": jl.pipeline(jl.standardize(), jl.smote(), plain),
    "EasyEnsemble": jl.easy_ensemble(plain),
    "threshold by ratio": jl.move_threshold(plain),
    "threshold by costs": jl.move_threshold(plain, costs={1: 5}),
    "threshold tuned for F1": jl.move_threshold(plain, metric=jl.metrics.f1),
}
metrics = ["precision", "recall", "f1", "balanced_accuracy", "auc"]
print(f"{'':<24}" + "".join(f"{name.split('_')[0]:>10}" for name in metrics))
for name, model in models.items():
    result = jl.cross_validate(model, X, y, metric=metrics, progress=False)
    print(f"{name:<24}" + "".join(f"{result[metric].mean():>10.3f}" for metric in metrics))
