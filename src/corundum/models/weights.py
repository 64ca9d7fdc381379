"""Trained weights, from a local file or from the Hugging Face Hub."""

from os import PathLike
from pathlib import Path
from typing import TypeVar

from corundum import nn
from corundum.storage import load
from corundum.wording import install

M = TypeVar("M", bound=nn.Module)


def load_weights(network: M, weights: str | PathLike[str] | None, published: str | None = None) -> M:
    """Fill `network` from a file, or from the Hub if `weights` is the name that `published` gives.

    No other name is looked up, so a mistyped path never becomes a download.
    """
    if weights is None:
        return network
    if weights == published:
        weights = download(str(weights))
    elif published and not Path(weights).exists():
        raise FileNotFoundError(f"There is no file {weights}, and this network's published weights are {published!r}.")
    network.load_state_dict(load(weights))
    return network


def download(repository: str) -> str:
    try:
        from huggingface_hub import hf_hub_download  # noqa: PLC0415 - an optional dependency, and slow to import.
    except ImportError as error:
        raise ImportError(
            f"Downloading {repository} needs the hub extra. {install('hub')}, or pass the path of a "
            "safetensors file as weights."
        ) from error
    return str(hf_hub_download(repository, "model.safetensors"))
