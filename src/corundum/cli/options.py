"""The arguments that several commands share."""

import math
import re
import warnings
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from typer import Argument, BadParameter, Option

from corundum.cli.models.model import THRESHOLD
from corundum.ir.dtypes import Array, float32
from corundum.ir.spec import Shape
from corundum.wording import quantity

_MOST_ELEMENTS = 2**31

Decimal = StrEnum("Decimal", {"point": ".", "comma": ","})
Scheme = StrEnum("Scheme", ["int8", "int8-weights", "int4-weights"])
Cpu = StrEnum("Cpu", ["avx2", "avx512", "aarch64"])
DateOrder = StrEnum("DateOrder", ["dmy", "mdy", "ymd"])


def _fraction(number: float | None) -> float | None:
    if number is not None and not 0 <= number <= 1:
        raise BadParameter(f"{number} is not between 0 and 1.")
    return number


ModelArgument = Annotated[
    Path,
    Argument(
        metavar="MODEL",
        help="A corundum .safetensors, an .onnx file, an MXNet -symbol.json or model.tar.gz, or a Darknet .cfg.",
    ),
]
WeightsOption = Annotated[Path | None, Option(metavar="FILE", help="The weights.  [default: found beside MODEL]")]
ShapesOption = Annotated[
    list[str] | None,
    Option(
        "--input-shape",
        metavar="SHAPE",
        help="With the batch, as in 1,3,224,224; once for each input.  [default: what MODEL says]",
    ),
]
LengthsOption = Annotated[
    list[str] | None,
    Option(
        "--lengths",
        metavar="AXIS=RANGE",
        help="Those that a library takes, as in batch=1..8 or height=320..640:32.  [default: batch=1..32, 512 steps]",
    ),
]
TargetOption = Annotated[
    list[Cpu] | None, Option(help="A CPU that a library has code for.  [default: this machine's architecture]")
]
QuantizeOption = Annotated[Scheme | None, Option(help="Quantise the model.")]
CalibrationOption = Annotated[
    list[Path] | None,
    Option(metavar="PATH", help="Typical inputs for --quantize: images, .npz files, or a trained model's data."),
]
MaxErrorOption = Annotated[
    float | None, Option(metavar="SHARE", help="Layers stay wider beyond it.  [default: 0.08, or 1 at 4 bits]")
]

ThresholdOption = Annotated[
    float | None,
    Option(metavar="SCORE", callback=_fraction, help=f"Keep what scores more.  [default: {THRESHOLD} for boxes]"),
]
OverlapOption = Annotated[
    float | None,
    Option(metavar="IOU", callback=_fraction, help="Drop a box that overlaps a better one more.  [default: 0.45]"),
]
ScaleOption = Annotated[
    str | None, Option(metavar="X", help="Multiplies the levels, 0 to 255.  [default: 1/255 for Darknet, or 1]")
]
MeanOption = Annotated[str, Option(metavar="X,X,X", help="Then subtracted: one number, or one for each channel.")]
StdOption = Annotated[str, Option(metavar="X,X,X", help="Then divides them, likewise.")]
BgrOption = Annotated[bool, Option("--bgr", help="The network takes blue first. So do --mean and --std, then.")]
DeviceOption = Annotated[str, Option(metavar="NAME", help="cpu, cuda, or one of several GPUs as cuda:1.")]
DecimalOption = Annotated[Decimal | None, Option(help="A table's decimal mark.  [default: told from its numbers]")]
DateOrderOption = Annotated[
    DateOrder | None, Option(help="Of day, month and year in a table.  [default: told from its dates]")
]
EncodingOption = Annotated[
    str | None, Option(metavar="NAME", help="Of a table or a text, such as cp1252.  [default: Unicode]")
]
SheetOption = Annotated[str | None, Option(metavar="NAME", help="Of a workbook.  [default: the one with the columns]")]


class Levels(NamedTuple):
    """What a network wants done to the levels of a pixel, as the options say it."""

    scale: str | None
    mean: str
    std: str

    @property
    def given(self) -> bool:
        return self != (None, "0", "1")

    def parse(self, channels: int, usual_scale: float) -> tuple[Array, Array, Array]:
        """The factor, the shift and the divisor, each `[channels, 1, 1]`."""

        def per_channel(option: str, text: str) -> Array:
            numbers = parse_numbers(option, text)
            if len(numbers) not in (1, channels):
                raise BadParameter(
                    f"the network takes {quantity(channels, 'channel')}, not {len(numbers)}.", param_hint=option
                )
            if option != "--mean" and 0 in numbers:
                raise BadParameter("it cannot be zero.", param_hint=option)
            return np.resize(np.array(numbers, float32), (channels, 1, 1))

        scale, mean, std = self
        factor = per_channel("--scale", str(usual_scale) if scale is None else scale)
        shift, spread = per_channel("--mean", mean), per_channel("--std", std)
        if scale is None and usual_scale == 1 and 0 < abs(shift).max() < 1:
            warnings.warn(f"--mean {mean} is taken from levels of 0 to 255. Is --scale 1/255 missing?", stacklevel=1)
        if scale is None and usual_scale < 1 and abs(shift).max() > 1:
            warnings.warn(f"--mean {mean} is taken from levels of 0 to 1. Is --scale 1 missing?", stacklevel=1)
        return factor, shift, spread


def parse_size(text: str | None) -> tuple[int, int] | None:
    """A height and a width, or one number for both."""
    if text is None:
        return None
    if not (sides := re.fullmatch(r"([1-9]\d{0,3})(?:[,xX]([1-9]\d{0,3}))?", text.replace(" ", ""))):
        raise BadParameter(f"{text!r} is not a size, such as 64 or 48x64.", param_hint="--image-size")
    return int(sides[1]), int(sides[2] or sides[1])


def parse_shapes(texts: list[str] | None) -> list[Shape]:
    shapes = []
    for text in texts or ():
        lengths = re.split(r"\s*[,xX]\s*|\s+", text.strip("()[], "))
        if not all(re.fullmatch(r"0*[1-9]\d{0,9}", length) for length in lengths):
            raise BadParameter(f"{text!r} is not a shape, such as 1,3,224,224.", param_hint="--input-shape")
        shapes.append(tuple(map(int, lengths)))
        if math.prod(shapes[-1]) > _MOST_ELEMENTS:
            raise BadParameter(f"{text} has more than {_MOST_ELEMENTS:,} elements.", param_hint="--input-shape")
    return shapes


def parse_lengths(texts: list[str] | None) -> dict[str, range]:
    """Each is `axis=length`, `axis=least..most` or `axis=least..most:step`."""
    ranges = {}
    for text in texts or ():
        match = re.fullmatch(r"(.+)=(\d{1,9})(?:\.\.(\d{1,9})(?::([1-9]\d{0,8}))?)?", text)
        if not (match and (lengths := range(int(match[2]), int(match[3] or match[2]) + 1, int(match[4] or 1)))):
            problem = f"{text!r} is not an axis and its lengths, such as batch=1..8, batch=4 or height=320..640:32."
            raise BadParameter(problem, param_hint="--lengths")
        ranges[match[1]] = lengths
    return ranges


def parse_numbers(option: str, text: str) -> list[float]:
    """Numbers with commas between them. Each may be a fraction, such as 1/255."""
    try:
        return [float(Fraction(part)) for part in text.strip("()[] ").split(",")]
    except (ValueError, ArithmeticError):
        raise BadParameter(f"{text!r} is not a number, or several with commas between.", param_hint=option) from None
