"""Connectionist temporal classification as a layer."""

from corundum.checks import count
from corundum.nn.functional.ctc import Lengths, ctc_loss
from corundum.nn.modules.losses import Loss
from corundum.tensor import Tensor


class CTCLoss(Loss):
    """The connectionist temporal classification loss. See `functional.ctc_loss`."""

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.blank, self.zero_infinity = count("CTCLoss", "blank", blank, least=0), zero_infinity

    def forward(self, log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths) -> Tensor:
        return ctc_loss(
            log_probs, targets, input_lengths, target_lengths, self.blank, self.reduction, self.zero_infinity
        )
