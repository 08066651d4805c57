"""The method `splat`: Gaussians trained on all the photos of a capture."""
