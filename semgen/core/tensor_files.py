"""safetensors, imported on first use, so that decoding needs only torch and NumPy."""

import shutil
from pathlib import Path

from torch import Tensor


def save_file(tensors: dict[str, Tensor], path: Path) -> None:
    """Write `tensors` to the safetensors file `path`."""
    import safetensors.torch

    safetensors.torch.save_file(tensors, path)


def load_file(path: Path) -> dict[str, Tensor]:
    """Read the tensors of the safetensors file `path`, by name."""
    import safetensors.torch

    return safetensors.torch.load_file(path)


def copy_mode_to_tensor_files(reference_file: Path) -> None:
    """Give the mode of `reference_file` to each safetensors file in or below its directory.

    safetensors creates files with mode 0600, whatever the umask.
    """
    for file in reference_file.parent.rglob("*.safetensors"):
        shutil.copymode(reference_file, file)
