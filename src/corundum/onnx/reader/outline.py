"""A file without its weights. In a tensor file's metadata, it lets a model open with no ONNX file at hand."""

import base64
import io
from collections.abc import Callable, Mapping

from corundum.ir.errors import FormatError
from corundum.onnx.reader.fields import TensorProto
from corundum.onnx.reader.parsing import Model, parse
from corundum.onnx.reader.tensors import TensorReader
from corundum.onnx.reader.wire import Message, Span, encoded_field
from corundum.ops import zeros
from corundum.storage.streaming import Region
from corundum.tensor import Tensor

_LARGEST = 64 << 20
"""It must fit into the header of a tensor file."""


class OpenFile:
    """Its `model`, and where in the file each of that model's tensors lies."""

    def __init__(self, message: Message, read_tensor: Callable[[Message], Tensor]) -> None:
        self._message, self._read = message, list[tuple[Message, Tensor]]()

        def noted(tensor: Message) -> Tensor:
            self._read.append((tensor, read_tensor(tensor)))
            return self._read[-1][1]

        self.model = parse(message, noted)

    def outline(self, model: Model, keys: Mapping[int, str]) -> bytes:
        """The values in `keys` are external, with their key for a description. Those that `model` lacks have none."""
        named = {id(model.tensors[value].tensor): key for value, key in keys.items()}
        used = {id(stored.tensor) for stored in model.tensors.values()}
        # An attribute's tensor is not among the model's, and has one element. A function's is read for each call.
        kept = {place.start for place, x in self._read if id(x) not in named and (id(x) in used or x.size < 2)}
        changes = {}
        for place, x in sorted(self._read, key=lambda each: id(each[1]) in named):
            fields: list[tuple[int, int | bytes]]
            if place.start not in kept:
                fields = [(TensorProto.IS_EXTERNAL, 1), (TensorProto.DESCRIPTION, named.get(id(x), "").encode())]
            elif place.integer(TensorProto.IS_EXTERNAL):
                fields = [(TensorProto.RAW, x.numpy().tobytes())]
            else:
                continue
            fields += [(TensorProto.DIMS, length) for length in place.integers(TensorProto.DIMS).tolist()]
            fields += [(TensorProto.TYPE, place.integer(TensorProto.TYPE))]
            fields += [(TensorProto.NAME, place.text(TensorProto.NAME).encode())]
            changes[Span(place.start, place.start + place.size)] = b"".join(encoded_field(*each) for each in fields)
        return self._message.spliced(sorted(changes.items()))


def as_text(outline: bytes) -> str:
    if len(outline) > _LARGEST:
        raise FormatError(f"the graph's nodes and constants take over {_LARGEST >> 20} MiB, too much for a tensor file")
    return base64.b64encode(outline).decode()


def parse_outline(text: str, weights: Mapping[str, Tensor]) -> tuple[Model, bytes]:
    content = base64.b64decode(text)
    inner = TensorReader(None, Region(io.BytesIO(content), 0, len(content)))

    def read_tensor(tensor: Message) -> Tensor:
        if not tensor.integer(TensorProto.IS_EXTERNAL):
            return inner(tensor)
        return weights[key] if (key := tensor.text(TensorProto.DESCRIPTION)) else zeros((1, 1))

    return parse(Message(content, Span(0, len(content))), read_tensor), content
