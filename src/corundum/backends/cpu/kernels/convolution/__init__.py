"""Direct, depthwise and Winograd convolution."""
