"""The way in which many scripts choose their context."""

from corundum.mxnet.context import num_gpus

__all__ = ["list_gpus"]


def list_gpus() -> range:
    """The numbers of the GPUs that this process can use."""
    return range(num_gpus())
