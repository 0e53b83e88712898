import subprocess
import sys

import pytest

from primacut_core.schemas.formats import METHODS, QUALITIES
from primacut_models import weights
from primacut_models.methods.registry import compute_model_hash, get_preset


def compute_hashes():
    return {name: compute_model_hash.__wrapped__(name) for name in METHODS}


def list_changed_methods(original):
    return [name for name, value in compute_hashes().items() if value != original[name]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("quality", QUALITIES)
def test_every_preset_is_immutable_and_has_a_stable_repr(method, quality):
    preset = get_preset(method, quality)
    assert isinstance(hash(preset), int)
    # A child job reuses its parent's analysis only if their configs' reprs are equal.
    assert " at 0x" not in repr(preset)


def test_algorithm_version_changes_only_its_methods_hash(monkeypatch):
    original = compute_hashes()
    monkeypatch.setattr("primacut_models.methods.aco.config.ALGORITHM_VERSION", -1)
    assert list_changed_methods(original) == ["aco"]


def test_weights_change_only_their_methods_hash(tmp_path, monkeypatch):
    original = compute_hashes()
    (tmp_path / "csnet.safetensors").symlink_to(weights.locate_bundled_weights("csnet"))
    (tmp_path / "csnet_paper.safetensors").write_bytes(b"other weights")
    monkeypatch.setattr(weights, "BUNDLED_DIRECTORY", tmp_path)
    assert list_changed_methods(original) == ["csnet-paper"]


def test_model_hash_imports_no_inference_library():
    code = (
        "import sys; from primacut_models.methods.registry import *;"
        "list(map(compute_model_hash, METHOD_CLASS_NAMES)); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "primacut_models.methods.sam2.config" in modules
    assert not {"torch", "transformers", "onnxruntime"} & set(modules)
