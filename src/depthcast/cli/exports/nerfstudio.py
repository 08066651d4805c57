"""depthcast export --nerfstudio."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from depthcast.cli.exports.output import Output
from depthcast.cli.parsing import parse_output_size
from depthcast.cli.terminal import counted, progress_bar, warn

if TYPE_CHECKING:
    from depthcast.cli.sources import LazySource


@dataclass
class NerfstudioOutput(Output):
    name = "nerfstudio"
    help = "Write the photos and predicted depth as a nerfstudio data set."
    flags: ClassVar = {
        "cameras": (Path, "FILE", "Other cameras than the capture's, with predicted colour."),
        "size": (str, "WxH|color", "The images' size. `color` is the photos'."),
        "observed_only": (bool, None, "Write 0 where depth was filled in."),
    }

    def __post_init__(self) -> None:
        size = self.options.get("size")
        self._size: Any = parse_output_size(size, self.options.get("cameras")) or size

    def files(self) -> list[Path]:
        return []

    def write(self, source: "LazySource") -> None:
        from depthcast.export import predicted_dataset as data_set
        from depthcast.export.folder import staged_folder
        from depthcast.export.queries import file_queries

        cameras, observed_only = self.options.get("cameras"), "observed_only" in self.options
        record: dict[str, Any] = {"command": "export", "source": str(source.path), "observed_only": observed_only}
        with staged_folder(self.path, self.overwrite, record, source.path) as folder:
            pictures = data_set.pictures_at(file_queries(cameras)) if cameras else []
            scene, capture = source.scene, source.capture
            if capture and not cameras:
                pictures = data_set.pictures_of_capture(capture, source.chosen or range(len(capture)))
                if 0 < capture.has_color.sum() < len(capture):
                    warn("Frames with no photo are left out of the data set.")
            pictures = pictures or data_set.pictures_of_scene(scene)
            with progress_bar() as report:
                names = data_set.write_predicted_dataset(folder, scene, pictures, self._size, observed_only, report)
            record |= {"scene": scene.info, "queries": names}
        print(f"Wrote {counted(len(pictures), 'frame')} to {self.path}")
