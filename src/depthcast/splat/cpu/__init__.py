"""The rasteriser on CPU vector instructions."""
