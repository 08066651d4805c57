"""`scene.clean`: depth on the grid of a frame's photo."""
