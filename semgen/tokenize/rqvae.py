"""The RQ-VAE of TIGER and ReGen: an autoencoder whose latent vector is quantized by residuals."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from semgen.config.tokenize import TokenizeConfig
from semgen.progress import iterate_with_progress
from semgen.tokenize.kmeans import fit_residual_centroids
from semgen.tokenize.quantizer import Quantizer, build_mlp

ENCODER_WIDTHS = (512, 256, 128, 32)
COMMITMENT_WEIGHT = 0.25
BATCH_SIZE = 512
LEARNING_RATE = 0.001
# Codebooks initialized from a random encoder collapse, so this share of the steps omits them.
PRETRAINING_SHARE = 0.25


def fit_rqvae(vectors: Tensor, settings: TokenizeConfig) -> Quantizer:
    """Train an RQ-VAE on `vectors` [items, width] under `settings`, and return its quantizer."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        widths = [vectors.shape[1], *ENCODER_WIDTHS]
        quantizer = Quantizer(widths, settings.levels, settings.codebook_size)
        quantizer.fit_scale(vectors)
        decoder = build_mlp(widths[::-1])
        autoencoder = nn.ModuleList([quantizer, decoder]).to(device)
        inputs = quantizer.scale_vectors(vectors.to(device))
        optimizer = torch.optim.Adam(autoencoder.parameters(), LEARNING_RATE)
        pretraining_steps = int(PRETRAINING_SHARE * settings.rqvae_steps)
        for step in iterate_with_progress(range(settings.rqvae_steps), "Fitting RQ-VAE", "steps"):
            if step == pretraining_steps:
                with torch.no_grad():
                    latent = quantizer.encoder(inputs).cpu()
                    quantizer.codebooks.copy_(fit_residual_centroids(latent, settings))
            batch = inputs[torch.randint(len(inputs), (min(BATCH_SIZE, len(inputs)),))]
            latent, loss = quantizer.encoder(batch), batch.new_zeros(())
            if step >= pretraining_steps:
                latent, loss = _quantize_with_loss(quantizer, latent)
            optimizer.zero_grad()
            (loss + functional.mse_loss(decoder(latent), batch)).backward()
            optimizer.step()
    return quantizer.cpu().requires_grad_(False)


def _quantize_with_loss(quantizer: Quantizer, latent: Tensor) -> tuple[Tensor, Tensor]:
    """Return the quantized `latent`, with a straight-through gradient, and the codebook loss."""
    code_vectors = quantizer.lookup_code_vectors(quantizer.quantize_latent(latent))
    detached = code_vectors.detach()
    residuals = latent[:, None] - (detached.cumsum(1) - detached)
    loss = functional.mse_loss(code_vectors, residuals.detach())
    loss = loss + COMMITMENT_WEIGHT * functional.mse_loss(residuals, detached)
    return latent + (detached.sum(1) - latent).detach(), loss
