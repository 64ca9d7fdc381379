"""Let sums over ranks travel while the kernels after them run."""

from functools import partial

from corundum.compiler.plan import Instruction, Phase
from corundum.primitives.collectives import AllReduce, Channel


def _channel_of(step: Instruction) -> Channel | None:
    return step.primitive.channel if isinstance(step.primitive, AllReduce) else None


def abandon_collectives(steps: list[Instruction], error: BaseException) -> None:
    """A run has failed, and other ranks may be waiting for its sums."""
    if channel := next(filter(None, map(_channel_of, steps)), None):
        channel.abandon(error)


def overlap_collectives(steps: list[Instruction]) -> list[Instruction]:
    """Each sum only begins at its step. One more step waits for all that are under way, as late as it can.

    This is for a back end whose memory a channel can reach. Any other runs each sum whole, as a host step.
    """
    arranged: list[Instruction] = []
    begun: list[Instruction] = []

    def finish() -> None:
        channel, vectors = _channel_of(begun[0]), tuple(step.writes[0] for step in begun)
        assert channel is not None
        primitive = begun[0].primitive
        arranged.append(
            Instruction("finish sums", (), vectors, None, primitive, phase=Phase.COLLECTIVE, action=channel.finish)
        )
        begun.clear()

    for step in steps:
        travelling = {each.writes[0].buffer for each in begun}
        if begun and (step.phase is Phase.COMMIT or any(view.buffer in travelling for view in step.reads)):
            finish()
        if isinstance(step.primitive, AllReduce) and step.primitive.channel:
            step.label, step.action = "begin sum", partial(step.primitive.channel.begin_sum, step.primitive.label)
            begun.append(step)
        arranged.append(step)
    if begun:
        finish()
    return arranged
