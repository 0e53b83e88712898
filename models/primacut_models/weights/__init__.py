"""Weights files: ours are bundled in this directory, and pretrained ones are downloaded once."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

BUNDLED_DIRECTORY = Path(__file__).parent
PRETRAINED_FILE_NAME = "model.safetensors"


class MissingWeightsError(RuntimeError):
    pass


@dataclass(frozen=True)
class PretrainedWeights:
    """A pinned checkpoint on the Hugging Face Hub."""

    repository: str
    revision: str
    sha256: str
    license: str

    def locate(self, directory: Path | None = None) -> Path:
        """Return the verified file, under `directory` or else in Hugging Face's cache."""
        path = self._download() if directory is None else directory / self._relative_path
        if compute_file_digest(path) != self.sha256:
            raise MissingWeightsError(f"{path} is not {self.repository} at {self.revision}")
        return path

    @property
    def _relative_path(self) -> str:
        return f"{self.repository.partition('/')[2]}/{PRETRAINED_FILE_NAME}"

    def _download(self) -> Path:
        # Slow to import, and rarely needed.
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(self.repository, PRETRAINED_FILE_NAME, None, self.revision)
        if isinstance(cached, str):
            return Path(cached)
        try:
            path = hf_hub_download(self.repository, PRETRAINED_FILE_NAME, revision=self.revision)
        except Exception as error:
            raise MissingWeightsError(
                f"cannot download {self.repository} ({error}). Without a network, set "
                f"PRIMACUT_TRUNK_DIR to a directory that holds {self._relative_path}."
            ) from error
        return Path(path)


DINOV2_SMALL = PretrainedWeights(
    repository="facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    license="Apache-2.0",
)
RESNET_50 = PretrainedWeights(
    repository="microsoft/resnet-50",
    revision="34c2154c194f829b11125337b98c8f5f9965ff19",
    sha256="9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
    license="Apache-2.0",
)
SAM2_TINY = PretrainedWeights(
    repository="facebook/sam2.1-hiera-tiny",
    revision="de431c4043854a71d8101e17995dfe596bf101a5",
    sha256="48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    license="Apache-2.0",
)
# By network name, which is also the stem of the network's bundled weights file.
BACKBONE_WEIGHTS = {"csnet": DINOV2_SMALL, "csnet_paper": RESNET_50, "sam2": SAM2_TINY}
TRAINED_NETWORK_NAMES = ("csnet", "csnet_paper")


def locate_bundled_weights(network_name: str) -> Path:
    path = BUNDLED_DIRECTORY / f"{network_name}.safetensors"
    _check_exists(path)
    return path


def list_network_digests(network_name: str) -> list[str]:
    """Return the SHA-256 of a network's backbone and of any bundled weights. Downloads nothing."""
    digests = [BACKBONE_WEIGHTS[network_name].sha256]
    if network_name in TRAINED_NETWORK_NAMES:
        digests.append(compute_file_digest(locate_bundled_weights(network_name)))
    return digests


def compute_file_digest(path: Path) -> str:
    _check_exists(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_exists(path: Path) -> None:
    if not path.is_file():
        raise MissingWeightsError(f"the weights file {path} is missing")
