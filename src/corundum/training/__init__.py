"""The loop behind `corundum train`. Nothing here is public."""

__all__: list[str] = []
