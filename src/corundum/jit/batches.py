"""How eager code hands many parameters to a compiled function."""

from collections.abc import Iterable

from corundum.tensor.tensor import Tensor


def with_gradients(parameters: Iterable[Tensor]) -> list[list[tuple[Tensor, Tensor]]]:
    """The parameters that have a gradient, each with it, in a batch for each call.

    One call for all is the fastest. But if a gradient is missing, as an idle expert's is, the set may differ from step
    to step, and each would be compiled. Then they go one by one, and only their shapes are.
    """
    pairs = [(parameter, parameter.grad) for parameter in parameters]
    found = [(parameter, grad) for parameter, grad in pairs if grad is not None]
    complete = not any(grad is None and parameter.requires_grad for parameter, grad in pairs)
    return [found] if found and complete else [[pair] for pair in found]
