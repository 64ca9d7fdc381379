"""An ONNX file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from corundum import nn
from corundum.cli.models.model import Axis, Conversion, Model, is_tensor_file
from corundum.cli.terminal import CommandError
from corundum.compiler.blueprint import Blueprint
from corundum.compiler.report import table
from corundum.finetune import load_model
from corundum.ir.dtypes import Array, DType, float32
from corundum.ir.spec import Shape
from corundum.nn.blueprint import count_parameters
from corundum.onnx import OnnxModule, ValueInfo, load
from corundum.onnx.reader.classifier import open_classifier
from corundum.storage import files
from corundum.wording import quantity


class OnnxModel(Model):
    format = "ONNX"
    module: OnnxModule

    def __init__(self, path: Path, weights: Path | None, shapes: Sequence[Shape], untrained: bool) -> None:
        super().__init__(path, weights or path, shapes)
        self.module = load_model(path) if is_tensor_file(path) else load(path)
        if weights:
            self.module.load_state_dict(files.load(weights))
        self.input_names = [info.name for info in self.module.inputs]
        self.output_names = [info.name for info in self.module.outputs]
        self._graph = self.module._contents.graph
        last = (name for name in self.last_operators() if name not in ("Identity", "Reshape", "Flatten", "Squeeze"))
        self.gives_probabilities = next(last, None) in ("Softmax", "Sigmoid")

    def last_operators(self) -> Iterator[str]:
        makers, last = {x: node for node in self._graph.nodes for x in node.outputs}, self._graph.outputs[:1]
        while made := [makers[x] for x in last if x in makers and makers[x].operator.name != "Constant"]:
            yield made[0].operator.name
            last = made[0].reads

    def _own_shapes(self) -> Sequence[Shape | None]:
        return list(map(_usual_shape, self.module.inputs))

    @property
    def input_dtypes(self) -> list[DType]:
        return [float32 if info.dtype is None else info.dtype for info in self.module.inputs]

    def noise(self, shapes: Sequence[Shape], generator: np.random.Generator) -> list[Array]:
        return self._with_plain_integers(super().noise(shapes, generator))

    def run_on(self, inputs: Sequence[Array]) -> list[Array]:
        with self.explaining():
            return super().run_on(inputs)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Only a run shows whether the inputs, and a graph's own numbers, fit its nodes."""
        try:
            yield
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            notes = getattr(error, "__notes__", [])
            raise CommandError(" ".join([f"{self.path} cannot run on these inputs. {error}", *notes])) from None

    def outline(self) -> list[str]:
        counts = Counter(node.operator.name for node in self._graph.all_nodes())
        parameters = count_parameters(self.module)
        rows = [("operator", "nodes"), *((name, f"{count:,}") for name, count in counts.most_common())]
        lines = [*(f"input    {x}" for x in self.module.inputs), *(f"output   {x}" for x in self.module.outputs), ""]
        lines += [*table([*rows, ("all", f"{counts.total():,}")], right=(1,)).splitlines(), ""]
        lines.append(quantity(parameters, "parameter"))
        if not self.module._contents.program.is_whole:
            lines.append("Some shapes or branches depend on values, so it compiles in several stages")
        elif self._given_shapes or None not in self._own_shapes():
            with self.explaining():
                planned = self.module.blueprint(*self.input_shapes, dtype=self.input_dtypes)
            lines.append(
                f"Compiled for {', '.join(str(list(x)) for x in self.input_shapes)}: {planned.flops:,} FLOPs, "
                f"{quantity(planned.kernels, 'kernel')}, {planned.arena_bytes:,} bytes of working memory"
            )
        return lines

    def blueprints(self) -> list[Blueprint]:
        program = self.module._contents.program
        return super().blueprints() if program.is_whole else [stage.blueprint() for stage in program.compiled]

    def for_tuning(self) -> nn.Module:
        network = open_classifier(self.path)
        if self.weights != self.path:
            network.body.load_state_dict(self.module.state_dict(), strict=False)  # It lacks the last layer.
        return network

    def image_shape(self, size: tuple[int, int] | None) -> tuple[int, int, int] | None:
        shape = self.module.inputs[0].shape if self.module.inputs else None
        if shape is None or len(shape) != 4:
            return None
        channels, height, width = shape[1], *(size or shape[2:])
        if channels not in (1, 3):
            raise CommandError(f"{self.path} takes {self.module.inputs[0]}, not [batch, 1 or 3, height, width].")
        if not (isinstance(height, int) and isinstance(width, int)):
            raise CommandError(f"{self.path} takes images of any size. Choose one with --image-size.")
        return int(channels), height, width

    def declared_axes(self) -> dict[str, dict[int, str]]:
        return {
            name: {axis: str(n or f"{name}_axis_{axis}") for axis, n in enumerate(shape or ()) if type(n) is not int}
            for name, _, shape in self.module.inputs
        }

    def named_axes(self) -> list[list[Axis]]:
        declared = [info.shape for info in self.module.inputs]
        shapes: Sequence[Any] = self.input_shapes if self._given_shapes or None in declared else declared
        return [
            [
                Axis(n if type(n) is int else None, names.get(i), i in names and (i == 0 or len(shape) < 4))
                for i, n in enumerate(shape)
            ]
            for shape, names in zip(shapes, self.declared_axes().values(), strict=True)
        ]

    def as_it_is(self) -> Conversion:
        if not self.module._contents.program.is_whole:
            raise CommandError(f"{self.path} has shapes or branches that depend on values, and cannot be written anew.")
        return super().as_it_is()

    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        raise CommandError(f"{self.path} says itself which of its axes are dynamic, and those stay so.")


def _usual_shape(info: ValueInfo) -> Shape | None:
    """With a batch of one, if no other length is open."""
    if info.shape is None or any(type(length) is not int for length in info.shape[1:]):
        return None
    return tuple(length if type(length) is int else 1 for length in info.shape)
