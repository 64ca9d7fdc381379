"""The errors that corundum raises for a user's mistake. Each is also the built-in error that Python users expect."""

import numpy as np


class CorundumError(Exception):
    """The base of corundum's own errors."""


class ShapeError(CorundumError, ValueError):
    """The shapes of an operation's operands do not fit it, or each other."""


class AxisError(ShapeError, IndexError):
    """An axis is out of range."""


class DTypeError(CorundumError, TypeError):
    """An operation is not defined for a dtype."""


class DeviceError(CorundumError, RuntimeError):
    """A device is unknown or unavailable, or operands are on different devices."""


class OutOfMemoryError(DeviceError, MemoryError):
    """A GPU has no room for an allocation."""


class GradientError(CorundumError, RuntimeError):
    """A gradient was asked for that does not exist."""


class TraceError(CorundumError, RuntimeError):
    """A compiled function did something that its blueprint could not repeat."""


class ExportError(CorundumError, RuntimeError):
    """A module does something that an ONNX file or a native library cannot hold."""


class RankError(CorundumError, RuntimeError):
    """The processes of an MPI job cannot work together, or another of them has failed.

    If a compiled step raises on one rank, the others get this error. No weight changes, so a script that catches both
    can go on. The others also get it if a rank exits or makes a different call. An exception that is not caught ends
    the job within about three seconds.
    """


class FormatError(CorundumError, ValueError):
    """A file is damaged, or is not what it should be."""


class LinAlgError(CorundumError, np.linalg.LinAlgError):
    """A matrix is singular, not positive definite, or otherwise has no such factorisation."""
