"""Limits on size. Past one, depthcast refuses at once instead of running out of memory later."""

MAX_IMAGE_SIDE_PX = 8192
MAX_IMAGE_PIXELS = 4096 * 4096
MAX_FIT_FRAMES = 256
MAX_GAUSSIANS = 40_000_000
MAX_CAPTURE_FRAMES = 200_000
MAX_UNPACKED_BYTES = 64 * 2**30
MAX_SCENE_BYTES = 16 * 2**30
