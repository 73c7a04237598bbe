"""An SVM with an RBF kernel, fitted by scikit-learn and evaluated in JAX."""

import logging
from collections.abc import Iterable, Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from wavejax.closed_form.base import PRECISION, Rows, Sample

log = logging.getLogger(__name__)

DEFAULT_GAMMA = 0.5
"""The RBF kernel coefficient of Wang et al. 2022. It suits images of mean squared length 1."""

_MIN_KERNEL_SUM = 0.01  # Below this sum of kernel values, an image has no neighbour.


class Svm:
    """One SVM for each pair of classes, with the settings `c` and `gamma`."""

    def fit(
        self, sample: Sample, remaining: Iterable[Rows], **settings: float
    ) -> dict[str, np.ndarray]:
        """Fits on `sample` alone, since the kernel of all images may not fit in memory."""
        from sklearn.metrics.pairwise import rbf_kernel  # scikit-learn is slow to import.
        from sklearn.svm import SVC

        features, labels, weights = sample.to_rows()
        # A kernel computed by matrix products is many times faster than libsvm's own.
        kernel = rbf_kernel(features.astype(float), gamma=settings["gamma"])
        if np.median(kernel.sum(1) - 1) < _MIN_KERNEL_SUM:
            log.warning(
                "svm.gamma=%g is too large for these pixels: the kernel is near 0 for most pairs "
                "of images. Lower it, or leave it at None.",
                settings["gamma"],
            )
        svc = SVC(C=settings["c"], kernel="precomputed").fit(kernel, labels, weights)

        # libsvm lists the support vectors by class, with a coefficient against each other class.
        class_count, max_support_count = sample.class_count, svc.n_support_.max()
        members = np.zeros((class_count, max_support_count))
        dual_coefficients = np.zeros((class_count, max_support_count, class_count))
        for label in range(class_count):
            indices = np.flatnonzero(labels[svc.support_] == label)
            members[label, : len(indices)] = indices
            coefficients = np.abs(svc.dual_coef_[:, indices].T)
            dual_coefficients[label, : len(indices)] = np.insert(coefficients, label, 0, 1)
        intercept = np.zeros((class_count, class_count))
        sign = -1 if class_count == 2 else 1
        intercept[np.triu_indices(class_count, 1)] = sign * svc.intercept_
        support = features[svc.support_]
        return {
            "support": support,
            "squared_lengths": np.einsum("sd,sd->s", support, support),
            "gamma": np.array(settings["gamma"]),
            "members": members,
            "weights": dual_coefficients,
            "intercept": intercept - intercept.T,
        }

    def predict(self, params: Mapping[str, Array], x: Array) -> Array:
        """Returns scikit-learn's `SVC.decision_function`: the votes, with ties broken by margins.

        With two classes, the margins themselves are returned.
        """
        distances = (x * x).sum(-1, keepdims=True) + params["squared_lengths"]
        distances -= 2 * jnp.inner(x, params["support"], precision=PRECISION)
        kernel = jnp.exp(-params["gamma"] * jnp.maximum(distances, 0))
        class_kernels = kernel[:, params["members"].astype(jnp.int32)]
        sums = jnp.einsum("nis,isj->nij", class_kernels, params["weights"], precision=PRECISION)
        margins = sums - sums.swapaxes(1, 2) + params["intercept"]
        total = margins.sum(-1)
        if total.shape[-1] == 2:
            return total
        return (margins > 0).sum(-1) + total / (3 * (jnp.abs(total) + 1))
