"""`load` and `save`."""

from os import PathLike
from pathlib import Path

from corundum.checks import require_choice
from corundum.darknet.cfg import read_sections
from corundum.darknet.network import Network
from corundum.darknet.plans import FORKS, fork_of, plan_layers
from corundum.darknet.weights import WeightsFile, write_weights


def load(
    cfg: str | PathLike[str],
    weights: str | PathLike[str] | None = None,
    *,
    partial: bool = False,
    fork: str | None = None,
) -> Network:
    """The network of a `.cfg` file, in evaluation mode. Layers that get no `weights` start untrained.

    With `partial`, the weights may end after any layer. `fork` is "pjreddie" or "alexeyab", whose recurrent layers
    and image fitting differ. By default the weights' header tells.

    Version 0.2.0 is pjreddie's, and any other AlexeyAB's. A cfg without weights is pjreddie's unless it has sections or
    keys that only AlexeyAB's reads. pjreddie's files have a GRU's state gates first and an LSTM's in the order i, f, o,
    g, and its `[gru]` reads `tanh`. AlexeyAB's have a GRU's input gates first and an LSTM's in the order f, i, g, o,
    and its `[rnn]` reads `hidden` and `logistic`.

    Line ends, a byte-order mark, UTF-16 and comments make no difference. A repeated key gives a warning, and the first
    wins. Weights that are not finite give a warning too, and so does a header whose version contradicts the file's
    size, where the size decides. An unsupported key that would change the result raises `FormatError`.
    """
    sections = read_sections(Path(cfg))
    file = None if weights is None else WeightsFile(Path(weights))
    if fork is None:
        fork = fork_of(sections) if file is None else file.fork
    require_choice("darknet.load", "fork", fork, FORKS)
    if file is None:
        return Network(sections, fork).eval()
    held = file.fit(sections[1:], plan_layers(sections, fork), partial)
    network = Network(sections, fork).eval()
    file.fill(list(network.layers)[:held])
    network.seen = file.seen
    return network


def save(network: Network, path: str | PathLike[str]) -> None:
    """Write a `.weights` file in the format of the network's fork. A failure leaves the old file whole."""
    if not isinstance(network, Network):
        raise TypeError(f"darknet.save takes what darknet.load gave and then a path, not a {type(network).__name__}.")
    write_weights(Path(path), list(network.layers), network.fork, network.seen)
