"""The tolerance of those who have no sensor model at hand."""

SAME_SURFACE = 0.04  # as a share of depth
