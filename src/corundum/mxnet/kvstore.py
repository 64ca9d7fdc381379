"""What training scripts ask of a key-value store when there is one process, and so nothing to exchange."""

from dataclasses import dataclass

from corundum.mxnet.base import require

__all__ = ["KVStore", "create"]


@dataclass(frozen=True)
class KVStore:
    type: str
    rank = 0
    num_workers = 1


def create(name: str = "local") -> KVStore:
    """A store to give to `Module.fit`. Those that span processes, such as "dist_sync", are refused."""
    alone = isinstance(name, str) and name.startswith(("local", "device", "nccl"))
    require(alone, f"Training stays in one process, so kvstore cannot be {name!r}.")
    return KVStore(name)
