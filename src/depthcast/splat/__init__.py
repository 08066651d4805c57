"""Gaussians: the lift, the rasteriser and test-time training."""
