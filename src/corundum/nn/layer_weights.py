"""What a module says of its weights to those who would change their form."""

from enum import Enum, auto


class Use(Enum):
    LINEAR = auto()  # `[outputs, *features]`, as `linear` takes it.
    TRANSPOSED = auto()  # `[features, outputs]`, on the right of a product.
    FILTERS = auto()  # A convolution's, `[filters, channels, *window]`.
    TABLE = auto()  # Its rows are looked up.
