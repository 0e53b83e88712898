"""Train a network: python -m training.train --data DIR --run DIR. The same command resumes."""

import argparse
import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import cv2
import torch
from safetensors.torch import save_file
from torch.utils.data import DataLoader

from primacut_models.inference.networks import Network, get_trained_state, load_network
from primacut_models.modeling.csnet import CSNet
from primacut_models.weights import BACKBONE_WEIGHTS
from training.datasets import find_datasets
from training.key_initialization import initialize_keys
from training.recipes import RECIPES

logger = logging.getLogger(__name__)

HEAD_LEARNING_RATE = 4e-4
# For pretrained tensors the rate is relative to their RMS, which differs widely between them.
BACKBONE_RELATIVE_LEARNING_RATE = 1e-3
# The keys start from a useful projection, which a new layer's rate would disturb.
KEY_LEARNING_RATE = 1e-4
# Until the decay, nothing depends on the step count, so a run can be extended.
DECAY_FRACTION = 0.6
CHECKPOINT_INTERVAL_STEPS = 50


def build_optimizer(network: Network) -> torch.optim.Optimizer:
    groups: dict[float, list[torch.Tensor]] = defaultdict(list)
    for name, tensor in network.named_parameters():
        learning_rate = KEY_LEARNING_RATE if name.startswith("to_keys.") else HEAD_LEARNING_RATE
        if name.startswith("backbone."):
            # Powers of 2 keep the groups few: each costs a kernel launch in every step.
            rms = tensor.detach().square().mean().sqrt().item()
            learning_rate = BACKBONE_RELATIVE_LEARNING_RATE * 2.0 ** round(math.log2(rms + 1e-9))
        if tensor.requires_grad:
            groups[learning_rate].append(tensor)
    parameters = [{"params": tensors, "lr": rate} for rate, tensors in groups.items()]
    return torch.optim.AdamW(parameters, betas=(0.9, 0.99), fused=True)


def train(
    *,
    network_name: str,
    data_directory: Path,
    run_directory: Path,
    initial_weights_path: Path | None,
    step_count: int | None,
    batch_size: int | None,
    seed: int,
    num_workers: int,
) -> None:
    recipe = RECIPES[network_name]
    total_steps = step_count or recipe.step_count
    torch.manual_seed(seed)
    cv2.setNumThreads(0)
    is_cuda = torch.cuda.is_available()
    device = "cuda" if is_cuda else "cpu"
    backbone_path = BACKBONE_WEIGHTS[network_name].locate()
    network = load_network(network_name, backbone_path, initial_weights_path)
    datasets = find_datasets(data_directory)
    network.to(device)
    if initial_weights_path is None and isinstance(network, CSNet):
        initialize_keys(network, datasets)
    # A CPU without bfloat16 instructions emulates them, far more slowly than it runs float32.
    is_mixed = is_cuda or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    optimizer = build_optimizer(network)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min(
            (step + 1) / recipe.warmup_step_count, 1, (1 - step / total_steps) / DECAY_FRACTION
        ),
    )
    stateful: dict[str, Any] = {"network": network, "optimizer": optimizer, "scheduler": scheduler}
    checkpoint_path = run_directory / "checkpoint.pt"
    if checkpoint_path.exists():
        for name, state in torch.load(checkpoint_path, map_location=device).items():
            stateful[name].load_state_dict(state)

    batches = recipe.batches(datasets, seed=seed, batch_size=batch_size or recipe.batch_size)
    steps = range(scheduler.last_epoch, total_steps)
    history: dict[str, list[torch.Tensor]] = defaultdict(list)
    for batch in DataLoader(
        batches, None, sampler=steps, num_workers=num_workers, pin_memory=is_cuda
    ):
        is_training = scheduler.last_epoch < recipe.fixed_statistics_fraction * total_steps
        if network.training != is_training:
            network.train(is_training)
        fields = [field.to(device, non_blocking=True) for field in batch]
        with torch.autocast(device, torch.bfloat16, enabled=is_mixed):
            losses = recipe.compute_losses(network, *fields)
        torch.stack(list(losses.values())).sum().backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        for name, loss in losses.items():
            history[name].append(loss.detach())
        step = scheduler.last_epoch
        if step % CHECKPOINT_INTERVAL_STEPS == 0 or step == total_steps:
            means = (f"{name} {torch.stack(values).mean():.4f}" for name, values in history.items())
            logger.info("step %d: %s", step, ", ".join(means))
            history.clear()
            run_directory.mkdir(parents=True, exist_ok=True)
            partial_path = run_directory / "partial.pt"
            torch.save({name: each.state_dict() for name, each in stateful.items()}, partial_path)
            partial_path.replace(checkpoint_path)
            save_weights(network, run_directory / f"{network_name}.safetensors")


def save_weights(network: Network, path: Path) -> None:
    state = get_trained_state(network)
    save_file({name: tensor.half().cpu().contiguous() for name, tensor in state.items()}, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", dest="network_name", choices=RECIPES, default="csnet")
    parser.add_argument("--data", dest="data_directory", type=Path, required=True)
    parser.add_argument("--run", dest="run_directory", type=Path, required=True)
    parser.add_argument(
        "--initial-weights", dest="initial_weights_path", type=Path, help="default: untrained"
    )
    parser.add_argument("--step-count", type=int, help="default: that of the bundled weights")
    parser.add_argument("--batch-size", type=int, help="default: that of the bundled weights")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--num-workers", type=int, default=1, help="processes that make batches")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    train(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
