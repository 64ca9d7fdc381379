"""The gated recurrent unit, as PyTorch and as Darknet define it."""

from math import sqrt
from typing import Any, Self

from corundum.checks import require_choice
from corundum.nn import init
from corundum.nn.modules.recurrent_batch_norm import BatchNormRecurrentLayers
from corundum.primitives.nn.cells import GruResetAfter, GruResetBefore


class GRU(BatchNormRecurrentLayers):
    """A gated recurrent unit, with its gates in the order reset, update, candidate. The defaults are PyTorch's.

    Without `reset_after`, the reset gate acts on the state before its projection. `candidate` is "tanh" or "sigmoid".
    `batch_norm` normalises each projection before its bias is added: in training by the mean and the unbiased variance
    of that step's batch, toward which the running statistics move by `momentum` at every step.

    Batch norm adds the parameter `scale_ih_l0` and the buffers `running_mean_ih_l0` and `running_var_ih_l0`, and the
    same with `hh`. In training it needs at least two samples, takes no `lengths`, and runs in NumPy above 16,384
    samples.

    The state that a `stateful` layer carries is not in the state dict. Reset it before a batch of another size. A
    bidirectional layer cannot be stateful. This holds for `LSTM` and `RNN` too.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        reset_after: bool = True,
        candidate: str = "tanh",
        batch_norm: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
        stateful: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        require_choice("GRU", "candidate", candidate, ("tanh", "sigmoid"))
        cell = GruResetAfter(candidate) if reset_after else GruResetBefore(candidate)
        shared = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, stateful
        super().__init__(cell, *shared, device, dtype, batch_norm=batch_norm, momentum=momentum, eps=eps)
        self.reset_after, self.candidate = bool(reset_after), candidate

    @classmethod
    def darknet(
        cls,
        input_size: int,
        hidden_size: int,
        *,
        batch_norm: bool = False,
        candidate: str = "sigmoid",
        momentum: float = 0.01,
        device: str | None = None,
        dtype: Any = None,
    ) -> Self:
        """Darknet's `[gru]`, with its defaults and its initial values: time-major, stateful, and reset before.

        Weights start uniform within `±sqrt(2 / fan_in)`, and biases and running variances at 0. `reset_parameters`
        gives PyTorch's values instead. AlexeyAB's fork has a `momentum` of 0.05 on the CPU.
        """
        options: dict[str, Any] = {"batch_norm": batch_norm, "candidate": candidate, "momentum": momentum}
        layer = cls(input_size, hidden_size, reset_after=False, stateful=True, device=device, dtype=dtype, **options)
        for name, tensor in (*layer.named_parameters(), *layer.named_buffers()):
            if name.startswith("weight"):
                init.uniform_(tensor, -sqrt(2 / tensor.shape[1]), sqrt(2 / tensor.shape[1]))
            elif not name.startswith("scale"):
                init.zeros_(tensor)
        return layer
