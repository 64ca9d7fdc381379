"""What became of each layer of a quantised model."""

from typing import NamedTuple

from corundum.compiler.report import table
from corundum.ir.spec import Shape


class LayerReport(NamedTuple):
    """One weight. `scheme` is "float" if it was left alone, and `reason` says why it is not the model's scheme.

    `error` is an estimate of what it adds to the results' relative error, or None without calibration.

    The reason "error" means that it was kept wider to meet `max_error`. A "small" weight has fewer than 1,024 values,
    and one that is "no slower" is too narrow to gain from integers. "a table", "a convolution" and "used in several
    ways" have 8 bits and float arithmetic, as the scheme is not for such a use. "not calibrated" is a convolution that
    no batch reached. "no multiple of 32" has rows that do not divide into groups, "too wide" has sums that could
    overflow, and "out of range" has a NaN or a value beyond 1e30.
    """

    name: str
    shape: Shape
    scheme: str
    reason: str
    error: float | None


class Report(NamedTuple):
    """It prints as a table. `error` is the results' relative error on the calibration batches, if there were any.

    `sizes` are the bytes of the weights and buffers, before and after.
    """

    scheme: str
    layers: tuple[LayerReport, ...]
    error: float | None
    sizes: tuple[int, int]

    def summary(self) -> str:
        """The last line of the table."""
        done, (before, after) = sum(layer.scheme == self.scheme for layer in self.layers), self.sizes
        measured = "not measured" if self.error is None else f"{self.error:.2%}"
        return (
            f"{done} of {len(self.layers)} layers are {self.scheme}. The weights take {after / 1e6:,.2f} MB, "
            f"from {before / 1e6:,.2f} MB. The results' error is {measured}."
        )

    def __str__(self) -> str:
        rows = [
            (name, str(list(shape)), scheme, "" if error is None else f"{error:.2%}", reason)
            for name, shape, scheme, reason, error in self.layers
        ]
        return f"{table([('weight', 'shape', 'scheme', 'error', 'reason'), *rows], right=(3,))}\n{self.summary()}"
