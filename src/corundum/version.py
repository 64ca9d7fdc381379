"""Internal: the one place where the version is written. The build reads it too."""

__version__ = "0.1.0"
