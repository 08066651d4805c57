import json
from pathlib import Path

from layouts.common import as_units, opengl_pose, save


def camera_fields(camera, width=None):
    """One entry of "frames", with no images, for a picture `width` pixels wide."""
    scale = (width or camera.width) / camera.width
    return {
        "w": round(camera.width * scale),
        "h": round(camera.height * scale),
        "fl_x": camera.K[0, 0] * scale,
        "fl_y": camera.K[1, 1] * scale,
        "cx": (camera.K[0, 2] + 0.5) * scale,
        "cy": (camera.K[1, 2] + 0.5) * scale,
        "transform_matrix": opengl_pose(camera).tolist(),
    }


def write_nerfstudio(frames, folder):
    """Lossless colour and millimetre depth, named 00000, 00001, … Returns the folder."""
    folder, entries = Path(folder), []
    folder.mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(frames):
        entry = camera_fields(frame.camera, None if frame.color is None else frame.color.shape[1])
        if frame.color is not None:
            entry["file_path"] = f"color/{index:05d}.png"
            save(folder / entry["file_path"], frame.color)
        if frame.depth is not None:
            entry["depth_file_path"] = f"depth/{index:05d}.png"
            save(folder / entry["depth_file_path"], as_units(frame.depth))
        entries.append(entry)
    (folder / "transforms.json").write_text(json.dumps({"camera_model": "OPENCV", "frames": entries}))
    return folder
