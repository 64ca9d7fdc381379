"""Deep Diamond's costs as a layer, chosen by name."""

from corundum.nn.functional.costs import Formula, cost, cost_formula
from corundum.nn.module import Module
from corundum.tensor import Tensor


class Cost(Module):
    """The cost "quadratic", "mean-absolute" or "crossentropy", or any function of the output and the target."""

    def __init__(self, kind: str | Formula = "quadratic") -> None:
        super().__init__()
        cost_formula("Cost", kind)
        self.kind = kind

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return cost(output, target, self.kind)
