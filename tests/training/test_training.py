import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from training import train
from training.batches import VIEW_COUNT, CSNetBatches
from training.datasets import find_datasets
from training.loss import compute_complementary_loss
from training.randomness import Random
from training.rendering import Layer, Scene, build_transform, render_scene


@pytest.fixture
def data_directory(tmp_path):
    """One image in each set, and one of each kind that training must not read."""
    image = np.random.default_rng(0).integers(0, 255, (90, 120, 3), np.uint8)
    mask = cv2.circle(np.zeros((90, 120), np.uint8), (80, 45), 20, 255, -1)
    files = {
        "DUTS-TR/DUTS-TR-Image/0.jpg": image,
        "DUTS-TR/DUTS-TR-Mask/0.png": mask,
        "people/Training_Images/0.jpg": image,
        "people/Ground_Truth/0.png": mask,
    }
    for name in ("GT01", "GT02"):
        files[f"alphamatting/input_training_lowres/{name}.png"] = image
        files[f"alphamatting/gt_training_lowres/{name}.png"] = mask
    for frame in ("bear/0", "bear/1", "bus/0", "blackswan/0"):
        files[f"DAVIS2017/JPEGImages/480p/{frame}.jpg"] = image
        files[f"DAVIS2017/Annotations/480p/{frame}.png"] = mask // 255
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / name), content)
    (tmp_path / "DAVIS2017/ImageSets/2017").mkdir(parents=True)
    (tmp_path / "DAVIS2017/ImageSets/2017/train.txt").write_text("bear\nbus\n")
    return tmp_path


def test_complementary_loss_follows_equations_2_to_5():
    logits = torch.logit(torch.tensor([0.8, 0.5])).view(1, 2, 1, 1)
    expected = -np.log(0.8) - np.log(0.5) + 0.4 * (0.8 * 0.5) ** 2 + 0.4 * (0.8 + 0.5 - 1) ** 2
    assert compute_complementary_loss(logits, torch.ones(1, 1, 1)).item() == pytest.approx(expected)


def test_development_and_report_data_are_not_trained_on(data_directory):
    datasets = find_datasets(data_directory)
    assert [clip[0].image_path.parent.name for clip in datasets.clips] == ["bear"]
    assert [matte.image_path.stem for matte in datasets.mattes] == ["GT01"]


def test_rendered_mask_is_the_visible_part_of_the_target():
    def build_square(color, x, is_target):
        rgba = np.full((32, 32, 4), (*color, 255), np.uint8)
        return Layer(rgba, is_target, transform=build_transform((0, 0), (x, 16), (1, 1)))

    background = Layer(np.zeros((64, 64, 4), np.uint8), is_target=False, is_opaque=True)
    layers = [background, build_square((255, 0, 0), 8, True), build_square((0, 255, 0), 24, False)]
    image, target, others = render_scene(Scene(layers), np.eye(3), (64, 64), Random(0))
    assert np.array_equal(target > 160, image[..., 0] > 160)
    assert np.array_equal(others > 160, image[..., 1] > 160)
    assert target.sum() / 255 == pytest.approx(16 * 32, rel=0.1)


def test_batches_depend_on_the_seed_and_the_step_alone(data_directory):
    batches = CSNetBatches(find_datasets(data_directory), seed=0, batch_size=VIEW_COUNT)
    first, second, first_again = batches[0], batches[1], batches[0]
    assert all(map(np.array_equal, first, first_again, strict=True))
    assert not np.array_equal(first.images, second.images)


@pytest.mark.parametrize("network_name", ["csnet", "csnet_paper"])
def test_resumed_run_equals_an_uninterrupted_one(data_directory, monkeypatch, network_name):
    def train_weights(run_name):
        run_directory = data_directory / run_name
        train.train(
            network_name=network_name,
            data_directory=data_directory,
            run_directory=run_directory,
            step_count=2,
            batch_size=2,
            seed=1,
            num_workers=0,
        )
        return load_file(run_directory / f"{network_name}.safetensors")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(train, "CHECKPOINT_INTERVAL_STEPS", 1)
    recipe = train.RECIPES[network_name]._replace(warmup_step_count=1)
    monkeypatch.setitem(train.RECIPES, network_name, recipe)
    expected = train_weights("uninterrupted")
    with monkeypatch.context() as patch:
        patch.setattr(train, "save_weights", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train_weights("resumed")
    after_one_step = torch.load(data_directory / "resumed/checkpoint.pt")["scheduler"]["last_epoch"]
    assert after_one_step == 1
    torch.testing.assert_close(train_weights("resumed"), expected, atol=2e-4, rtol=2e-3)
