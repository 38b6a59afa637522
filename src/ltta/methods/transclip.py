"""TransCLIP: a Gaussian mixture over the whole set, regularized by the text predictions and a neighbor graph."""

from typing import override

from torch import Tensor

from ltta.methods.components.assignments import compute_confident_means
from ltta.methods.components.diagonal_gaussian import DiagonalGaussians, SharedVarianceEstimator
from ltta.methods.components.laplacian_mixture import ClassDensities, LaplacianMixtureMethod, RefitFunction


class TransCLIP(LaplacianMixtureMethod):
    """Fits Gaussians with L2-normalized means and one shared diagonal covariance.

    Zanella, Gérin and Ben Ayed, "Boosting Vision-Language Models with Transduction", NeurIPS 2024.

    `LaplacianMixtureMethod` describes the arguments.
    """

    @override
    def initialize_mixture(self, embeddings: Tensor, probabilities: Tensor) -> tuple[ClassDensities, RefitFunction]:
        gaussians = DiagonalGaussians.create_isotropic(compute_confident_means(embeddings, probabilities))
        return gaussians, SharedVarianceEstimator(embeddings).fit
