"""Gives an untrained CSNet keys that already match across frames."""

import torch

from primacut_models.modeling.csnet import CSNet
from primacut_models.ops.network_inputs import CELLS_PER_PATCH, KEY_DIM
from training.batches import CSNetBatches
from training.datasets import Datasets

KEY_BATCH_COUNT = 10
# 0 keeps the principal components' variances, and 1 equalizes them.
WHITENING_EXPONENT = 0.3


@torch.no_grad()
def initialize_keys(network: CSNet, datasets: Datasets) -> None:
    """Project the frozen features on their principal components."""
    batches, samples = CSNetBatches(datasets, seed=9, batch_size=8), []
    device = network.to_keys.weight.device
    for batch in map(batches.__getitem__, range(KEY_BATCH_COUNT)):
        height, width = (side // CELLS_PER_PATCH for side in batch.guidance.shape[1:3])
        encoding = network.encode(torch.from_numpy(batch.images[::2]).to(device), (height, width))
        samples.append(encoding.features.flatten(0, 1))
    features = torch.cat(samples)
    mean = features.mean(0)
    _, deviations, components = torch.pca_lowrank(features - mean, KEY_DIM, niter=3)
    weight = components.T * (deviations[-1] / deviations[:, None]) ** WHITENING_EXPONENT
    network.to_keys.load_state_dict({"weight": weight, "bias": -weight @ mean})
