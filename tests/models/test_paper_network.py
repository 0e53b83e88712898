import torch
from safetensors.torch import load_file
from transformers import ResNetConfig, ResNetModel

from primacut_models.modeling.csnet_paper import PaperCSNet
from primacut_models.modeling.resnet50 import ResNet50Backbone
from primacut_models.weights import RESNET_50

# Table 1: kernel, dilation, groups, and the output's channels and side. Conv1 to Conv4 run before
# their upsampling, and Deconv1 has the kernel that gives the table's size.
TABLE = {
    "pb1.0.spatial.0": (3, 1, 32, 256, 10),
    "pb1.0.mixing.0": (1, 1, 1, 2048, 10),
    "pb1.2.spatial.0": (3, 1, 32, 256, 5),
    "pb1.2.mixing.0": (1, 1, 1, 2048, 5),
    "pb2.0.spatial.0": (3, 1, 32, 256, 5),
    "pb2.0.mixing.0": (1, 1, 1, 2048, 5),
    "pb2.2.spatial.0": (3, 1, 32, 256, 3),
    "pb2.2.mixing.0": (1, 1, 1, 2048, 3),
    **{f"conv1_to_4.{n}.0": (1, 1, 1, 512, side) for n, side in enumerate((20, 10, 5, 3))},
    "conv5_and_6.spatial.0": (3, 1, 32, 256, 40),
    "conv5_and_6.mixing.0": (1, 1, 1, 512, 40),
}
BRANCH = {
    **{f"conv7.{n}.0": (1, 1, 1, 512, 40) for n in range(5)},
    **{f"conv8.{n}.0": (3, n + 1, 32, 256, 40) for n in range(5)},
    "conv9.0": (1, 1, 1, 256, 40),
    "conv10.0": (3, 1, 8, 64, 40),
    "deconv1": (7, 1, 1, 1, 161),
}


@torch.inference_mode()
def test_each_layer_has_the_shape_of_table_1():
    network, shapes = PaperCSNet().eval(), {}
    names = {layer: name for name, layer in network.named_modules()}

    def record_shape(layer, _, output):
        assert output.shape[2] == output.shape[3]
        settings = layer.kernel_size[0], layer.dilation[0], layer.groups
        shapes[names[layer]] = (*settings, *output.shape[1:3])

    for layer, name in names.items():
        if hasattr(layer, "groups") and not name.startswith("backbone"):
            layer.register_forward_hook(record_shape)
    images = network.build_example_inputs()["images"]
    assert network(images)[0].shape == (1, 2, 161, 161)
    branches = ("foreground", "background")
    assert shapes == TABLE | {
        f"{branch}.{n}": row for branch in branches for n, row in BRANCH.items()
    }
    levels = [level.shape[1:3] for level in network.backbone(images)]
    assert levels == [(512, 40), (1024, 20), (2048, 10)]


@torch.inference_mode()
def test_resnet50_backbone_matches_transformers():
    state_dict = load_file(RESNET_50.locate())
    backbone, reference = ResNet50Backbone().eval(), ResNetModel(ResNetConfig()).eval()
    backbone.load_pretrained(state_dict)
    reference.load_state_dict({key: state_dict[f"resnet.{key}"] for key in reference.state_dict()})
    images = torch.randint(256, (2, 64, 96, 3), generator=torch.Generator().manual_seed(0))
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    pixel_values = ((images / 255 - mean) / std).permute(0, 3, 1, 2)
    expected = reference(pixel_values, output_hidden_states=True).hidden_states[2:]
    # Folding the batch norms changes only float32 rounding.
    torch.testing.assert_close(backbone(images), list(expected), atol=1e-3, rtol=1e-3)
