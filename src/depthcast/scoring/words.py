"""What each method is, for the reader of a report."""

_METHODS = {
    "auto": "depthcast's default. A small network weighs the surfaces that the inputs show, fills in what they do not, "
    "and gives each pixel an error bar.",
    "splat": "Gaussians trained on the inputs' photos and depth, and rendered at the query.",
    "reproject": "The inputs' depth, moved into the query's camera, with its holes filled smoothly.",
    "cache": "One Gaussian for each input pixel, rendered untrained. Where they leave a hole, it is reproject.",
    "ttt": "The Gaussians of cache, after test-time training on the inputs.",
    "core-b": "The geometric mean of reproject and ttt: Core B of the CAJU-3D reports.",
    "tsdf": "Open3D's fusion of the inputs into a volume, meshed and ray cast. Holes are filled as in reproject.",
}


def method_text(name: str) -> str:
    return _METHODS.get(name, "The authors' own method: a function, or a folder of predictions made elsewhere.")
