"""Builds the torch networks on their pretrained backbones."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from primacut_models.modeling.csnet import CSNet
from primacut_models.modeling.csnet_paper import PaperCSNet

Network = CSNet | PaperCSNet
NETWORKS: dict[str, type[Network]] = {"csnet": CSNet, "csnet_paper": PaperCSNet}


def load_network(name: str, backbone_path: Path, weights_path: Path | None) -> Network:
    """With no `weights_path`, the network is ready to be trained."""
    network = NETWORKS[name]()
    network.backbone.load_pretrained(load_file(backbone_path))
    if weights_path is not None:
        trained = load_file(weights_path)
        if trained.keys() != get_trained_state(network).keys():
            raise ValueError(f"{weights_path} does not hold the weights of {name}")
        network.load_state_dict(trained, strict=False)
    return network.eval()


def get_trained_state(network: Network) -> dict[str, Tensor]:
    """Return everything that training changes, which is what a bundled weights file holds."""
    frozen = {name for name, tensor in network.named_parameters() if not tensor.requires_grad}
    return {name: tensor for name, tensor in network.state_dict().items() if name not in frozen}
