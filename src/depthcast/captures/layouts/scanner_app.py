"""3D Scanner App's "All Data" export: one flat folder, with colour for only some frames."""

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import ImageFile, color_file, image_file
from depthcast.captures.io.text import number, numbers, read_json
from depthcast.captures.layouts.arkit import sized_for_color
from depthcast.captures.lens import lens_of_matrix
from depthcast.captures.listing import Listing, Record, check_frame_count
from depthcast.captures.options import Options

_CAMERA = r"frame_([0-9]+)\.json"


def matches(root: Entry) -> bool:
    return root.holds(_CAMERA)


def read(root: Entry, options: Options) -> Listing:
    cameras = root.keyed(_CAMERA)
    check_frame_count(len(cameras), root)
    colors, depths = root.keyed(r"frame_([0-9]+)\.jpe?g"), root.keyed(r"depth_([0-9]+)\.png")
    confidences = root.keyed(r"conf_([0-9]+)\.png")
    color_size = next((ImageFile(file).size() for file in colors.values()), None)
    records = []
    for key, file in cameras.items():
        fields = read_json(file)
        lens = options.intrinsics or sized_for_color(
            lens_of_matrix(numbers(fields, "intrinsics", 9, file), file), color_size, file
        )
        records.append(
            Record(
                name=f"frame_{key}",
                lens=lens,
                pose=numbers(fields, "cameraPoseARFrame", 16, file).reshape(4, 4),
                pose_file=file,
                timestamp=number(fields, "time", file) if "time" in fields else None,
                depth=image_file(depths.get(key)),
                color=color_file(colors.get(key)),
                confidence=image_file(confidences.get(key)),
            )
        )
    unposed = [(f"frame_{key}", f"frame_{key}.json is missing") for key in depths | colors if key not in cameras]
    return Listing(records=records, axes="opengl", skipped=unposed)
