"""What the iPhone apps share."""

from dataclasses import replace

from depthcast.captures.lens import Lens
from depthcast.support.errors import InputError

_COLOR_SIZES = ((1920, 1440), (1440, 1920), (3840, 2880), (1920, 1080), (3840, 2160), (1280, 720), (960, 720))


def sized_for_color(lens: Lens, color_size: tuple[int, int] | None, where: object) -> Lens:
    """The apps state K for the colour image, and not its size. With no colour at all, K's centre tells the size."""
    if color_size is None or lens.sized_as_one_of(color_size).size is None:
        # Colour may also have been scaled down after the export.
        color_size = lens.sized_as_one_of(*_COLOR_SIZES).size or color_size
    if color_size is None:
        raise InputError(
            f"{where} gives intrinsics for colour images, but there is none to take the size from. "
            "Pass --intrinsics fx,fy,cx,cy,width,height."
        )
    return replace(lens, size=color_size)
