"""Overlap all-reduces with the kernels that follow them."""

from collections.abc import Iterable
from functools import partial

from corundum.compiler.plan import Buffer, BufferView, Instruction, Phase
from corundum.ir.primitive import Primitive
from corundum.primitives.collectives import AllReduce


def abandon_collectives(primitives: Iterable[Primitive | None], error: BaseException) -> None:
    """A run of these primitives has failed, and other ranks may be waiting for its sums."""
    for primitive in primitives:
        if isinstance(primitive, AllReduce) and primitive.channel:
            primitive.channel.abandon(error)
            return


def overlap_collectives(instructions: list[Instruction]) -> list[Instruction]:
    """Each all-reduce only begins at its instruction. One more waits for all that are in flight, as late as it can.

    This is for a back end whose memory a channel can reach. Any other runs each all-reduce whole, as a host step.
    """
    arranged: list[Instruction] = []
    in_flight: dict[Buffer, tuple[AllReduce, BufferView]] = {}

    def finish() -> None:
        primitives, vectors = zip(*in_flight.values(), strict=True)
        wait = primitives[0].channel.finish
        arranged.append(
            Instruction("finish sums", (), vectors, None, primitives[0], phase=Phase.COLLECTIVE, action=wait)
        )
        in_flight.clear()

    for instruction in instructions:
        if in_flight and (instruction.phase is Phase.COMMIT or any(x.buffer in in_flight for x in instruction.reads)):
            finish()
        if isinstance(primitive := instruction.primitive, AllReduce) and primitive.channel:
            instruction.label, instruction.action = "begin sum", partial(primitive.channel.begin_sum, primitive.label)
            in_flight[instruction.writes[0].buffer] = primitive, instruction.writes[0]
        arranged.append(instruction)
    if in_flight:
        finish()
    return arranged
