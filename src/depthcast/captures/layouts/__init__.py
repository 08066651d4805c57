"""The layouts, and how a path is matched to one."""

from collections.abc import Callable
from dataclasses import dataclass

from depthcast.captures import nerfstudio
from depthcast.captures.entries import Entry
from depthcast.captures.listing import Listing
from depthcast.captures.options import Options, flag
from depthcast.errors import InputError

_BAG_OPTIONS = ("depth_topic", "color_topic", "pose_topic", "world_frame")


@dataclass(frozen=True)
class Layout:
    name: str
    matches: Callable[[Entry], bool]
    read: Callable[[Entry, Options], Listing]
    extra_options: tuple[str, ...] = ()

    def refuse_foreign_options(self, options: Options) -> None:
        for option in ("trajectory", *_BAG_OPTIONS):
            if getattr(options, option) is not None and option not in self.extra_options:
                raise InputError(f"{flag(option)} means nothing in the {self.name} layout. Leave it out.")


LAYOUTS = (Layout("nerfstudio", nerfstudio.matches, nerfstudio.read),)


def find_layout(root: Entry, format: str | None) -> tuple[Layout, Entry]:
    for layout in LAYOUTS:
        if layout.name == format or (format is None and layout.matches(root)):
            return layout, root
    raise InputError(f"{root} is in no layout that depthcast knows. Pass --format.")
