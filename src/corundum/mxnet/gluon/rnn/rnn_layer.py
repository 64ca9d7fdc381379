"""Recurrent layers: the operator `RNN`, with a parameter for each of its weights."""

from collections.abc import Callable
from typing import Any

from corundum.checks import require_choice
from corundum.mxnet import ndarray, symbol
from corundum.mxnet.gluon.block import HybridBlock
from corundum.mxnet.gluon.nn.basic_layers import deferred
from corundum.mxnet.gluon.parameter import Parameter
from corundum.mxnet.gluon.rnn.rnn_cell import StateInfo, first_states
from corundum.mxnet.idioms import as_list
from corundum.mxnet.operators.recurrent import CELLS


class _Recurrent(HybridBlock):
    _mode: str
    _projection: int | None = None
    _h2r_initializer: Any = None

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        require_choice(type(self).__name__, "layout", layout, ("TNC", "NTC"))
        super().__init__(**kwargs)
        self._hidden_size, self._num_layers, self._layout = hidden_size, num_layers, layout
        self._sides = "lr" if bidirectional else "l"
        self._kwargs = {"mode": self._mode, "state_size": hidden_size, "num_layers": num_layers, "p": dropout}
        self._kwargs |= {"bidirectional": bidirectional, "use_sequence_length": use_sequence_length}
        rows, outputs = CELLS[self._mode].gates * hidden_size, self._projection or hidden_size
        for layer in range(num_layers):
            parts: dict[str, Any] = {
                "i2h_weight": ((rows, outputs * len(self._sides) if layer else input_size), i2h_weight_initializer),
                "h2h_weight": ((rows, outputs), h2h_weight_initializer),
                "i2h_bias": ((rows,), i2h_bias_initializer),
                "h2h_bias": ((rows,), h2h_bias_initializer),
            }
            if self._projection:
                parts["h2r_weight"] = (outputs, hidden_size), self._h2r_initializer
            for side in self._sides:
                for part, (shape, init) in parts.items():
                    name = f"{side}{layer}_{part}"
                    setattr(self, name, deferred(self, name, shape, init, dtype=dtype))

    def _settings(self) -> str:
        sizes = f"{self._reg_params['l0_i2h_weight'].shape[1] or None} -> {self._hidden_size}"
        return f"{sizes}, {self._layout}, num_layers={self._num_layers}" + ", bidirectional" * (self._sides == "lr")

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """MXNet 1.9.1 saves them as if the layer were a stack of cells."""
        found = {}
        for name, each in self._reg_params.items():
            layer, _, part = name[1:].partition("_")
            cell = f"{name[0]}_cell." if self._sides == "lr" else ""
            found[f"{prefix and f'{prefix}.'}_unfused.{layer}.{cell}{part}"] = each
        return found

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The `shape` and the `dtype` of each state."""
        sizes = [self._projection or self._hidden_size, *[self._hidden_size] * (self._mode == "lstm")]
        stack, dtype = self._num_layers * len(self._sides), self._reg_params["l0_i2h_weight"].dtype
        return [{"shape": (stack, batch_size, size), "__layout__": "LNC", "dtype": dtype} for size in sizes]

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        """The states before the first step, from `func(shape=..., **kwargs)`."""
        return first_states(self.state_info(batch_size), f"{self.prefix}h0_", func, kwargs)

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        """The outputs, and if `states` are given also the last states."""
        if states is not None:
            begun = as_list(states)
        elif isinstance(inputs, ndarray.NDArray):
            begun = self.begin_state(inputs.shape[self._layout.index("N")], ctx=inputs.context)
        else:
            begun = self.begin_state(0, symbol.zeros)
        out = super().__call__(inputs, begun, *[sequence_length] * bool(self._kwargs["use_sequence_length"]))
        return out[0] if states is None else out

    def hybrid_forward(self, F: Any, x: Any, states: list[Any], lengths: Any = None, **parameters: Any) -> Any:
        parts = [parameters[name] for kind in ("weight", "bias") for name in parameters if name.endswith(kind)]
        first, *others = (part.reshape(-1) for part in parts)
        joined = first._operate("_rnn_param_concat", *others, dim=0)
        x = x.swapaxes(0, 1) if self._layout == "NTC" else x
        out, *last = F.RNN(x, joined, *states, sequence_length=lengths, state_outputs=True, **self._kwargs)
        return out.swapaxes(0, 1) if self._layout == "NTC" else out, last


class GRU(_Recurrent):
    """Layers of gated recurrent units over a sequence in `layout`, with `dropout` between them.

    `layer(x)` gives the outputs, and `layer(x, states)` the outputs and the last states.
    """

    _mode = "gru"


class RNN(_Recurrent):
    """Elman's layers, with the `activation` "relu" or "tanh". The other arguments are those of `GRU`."""

    def __init__(self, hidden_size: int, num_layers: int = 1, activation: str = "relu", *args: Any, **kwargs: Any):
        require_choice("RNN", "activation", activation, ("relu", "tanh"))
        self._mode = f"rnn_{activation}"
        super().__init__(hidden_size, num_layers, *args, **kwargs)


class LSTM(_Recurrent):
    """Layers of long short-term memory, whose outputs may be projected. The other arguments are those of `GRU`."""

    _mode = "lstm"

    def __init__(
        self,
        *args: Any,
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        **kwargs: Any,
    ) -> None:
        self._projection, self._h2r_initializer = projection_size or None, h2r_weight_initializer
        super().__init__(*args, **kwargs)
        self._kwargs |= {"projection_size": self._projection, "lstm_state_clip_nan": state_clip_nan}
        self._kwargs |= {"lstm_state_clip_min": state_clip_min, "lstm_state_clip_max": state_clip_max}
