"""Image filtering, regions of interest and box suppression."""
