"""Residual k-means: each level clusters the residuals of the previous level."""

import warnings

import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits
from torch import Tensor

from semgen.config.tokenize import TokenizeConfig
from semgen.progress import iterate_with_progress
from semgen.tokenize.quantizer import Quantizer, find_nearest_codes

MAX_ITERATIONS = 25


def fit_kmeans(vectors: Tensor, settings: TokenizeConfig) -> Quantizer:
    """Fit a quantizer without an encoder to `vectors` [items, width], under `settings`."""
    quantizer = Quantizer([vectors.shape[1]], settings.levels, settings.codebook_size)
    quantizer.fit_scale(vectors)
    quantizer.codebooks.data = fit_residual_centroids(quantizer.scale_vectors(vectors), settings)
    return quantizer.requires_grad_(False)


def fit_residual_centroids(points: Tensor, settings: TokenizeConfig) -> Tensor:
    """Return the codebooks [levels, codebook size, width] of `points`, under `settings`."""
    codebooks = []
    for _ in iterate_with_progress(range(settings.levels), "Fitting k-means", "levels"):
        codebook = _fit_centroids(points, settings.codebook_size, settings.seed)
        codebooks.append(codebook)
        points = points - codebook[find_nearest_codes(points, codebook)]
    return torch.stack(codebooks)


def _fit_centroids(points: Tensor, centroid_count: int, seed: int) -> Tensor:
    """Return `centroid_count` centroids, which repeat if there are fewer distinct `points`."""
    kmeans = KMeans(min(centroid_count, len(points)), max_iter=MAX_ITERATIONS, random_state=seed)
    # With several threads, the summation order would be nondeterministic.
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        centroids = torch.from_numpy(kmeans.fit(points.numpy()).cluster_centers_)
    return centroids[torch.arange(centroid_count) % len(centroids)]
