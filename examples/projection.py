"""LDA as a projection that feeds another classifier, beside PCA in the same place."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine

import jaxlin as jl

X, y = load_wine(return_X_y=True)
svm = jl.one_vs_one(jl.kernel_svm(jl.kernels.rbf(0.2)))
for name, projection in {"PCA": jl.pca(2), "LDA": jl.lda(n_components=2)}.items():
    result = jl.cross_validate(jl.pipeline(jl.standardize(), projection, svm), X, y)
    print(f"{name}, then an RBF SVM: accuracy {result.mean:.3f}")
_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
jl.plots.lda_projection(jl.fit(jl.lda(), X, y), X, y, ax=left)
jl.plots.confusion_matrix(y, result.predictions, ax=right)
plt.show()
