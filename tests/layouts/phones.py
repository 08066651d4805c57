"""3D Scanner App, Stray Scanner, Record3D and Polycam."""

import json
import zipfile

import cv2
import numpy as np
import pytest

from layouts.common import (
    FINE_JPEG,
    as_units,
    color_intrinsics,
    levels,
    matrix_lines,
    matrix_of,
    opengl_pose,
    quaternion,
    save,
    save_text,
    words,
)


def write_scanner_app(frames, folder, color_every=1):
    for index, frame in enumerate(frames):
        pose = opengl_pose(frame.camera)
        pose[3, 3] = 0.99999988
        fields = {
            "cameraPoseARFrame": pose.ravel().tolist(),
            "intrinsics": matrix_of(*color_intrinsics(frame)).ravel().tolist(),
            "time": frame.timestamp,
        }
        save_text(folder / f"frame_{index:05d}.json", [json.dumps(fields, indent=2)])
        save(folder / f"depth_{index:05d}.png", as_units(frame.depth))
        save(folder / f"conf_{index:05d}.png", levels(frame))
        if index % color_every == 0:
            save(folder / f"frame_{index:05d}.jpg", frame.color)
    return folder


def write_video(path, colors, first_tick=0, codec="libx264"):
    av = pytest.importorskip("av")
    with av.open(str(path), "w") as container:
        options = {"crf": "4", "g": "3", "x265-params": "log-level=none:pools=none"}
        stream = container.add_stream(codec, rate=60, options=options)
        stream.height, stream.width = colors[0].shape[:2]
        stream.pix_fmt = "yuv420p"
        for tick, color in enumerate(colors, first_tick):
            frame = av.VideoFrame.from_ndarray(np.array(color), format="rgb24")
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_stray(frames, folder, own_intrinsics=True, **video):
    header = "timestamp, frame, x, y, z, qx, qy, qz, qw"
    lines = [header + (", fx, fy, cx, cy, distortion_center_x, distortion_center_y" if own_intrinsics else "")]
    for index, frame in enumerate(frames):
        pose = frame.camera.world_from_camera
        lines.append(f"{frame.timestamp}, {index:06d}, {words([*pose[:3, 3], *quaternion(pose)], ', ')}")
        if own_intrinsics:
            lines[-1] += f", {words(color_intrinsics(frame), ', ')}, , "
        save(folder / f"depth/{index:06d}.png", as_units(frame.depth))
        save(folder / f"confidence/{index:06d}.png", levels(frame))
    save_text(folder / "odometry.csv", lines)
    save_text(folder / "camera_matrix.csv", matrix_lines(matrix_of(*color_intrinsics(frames[-1])), ", "))
    write_video(folder / "rgb.mp4", [frame.color for frame in frames], **video)
    return folder


def record3d_metadata(frames):
    poses = [opengl_pose(frame.camera) for frame in frames]
    return {
        "w": frames[0].color.shape[1],
        "h": frames[0].color.shape[0],
        "dw": frames[0].camera.width,
        "dh": frames[0].camera.height,
        "K": matrix_of(*color_intrinsics(frames[0])).ravel(order="F").tolist(),
        "perFrameIntrinsicCoeffs": [color_intrinsics(frame) for frame in frames],
        "frameTimestamps": [frame.timestamp for frame in frames],
        "poses": [[*quaternion(pose), *pose[:3, 3]] for pose in poses],
    }


def write_record3d(frames, folder, without=()):
    lzfse = pytest.importorskip("lzfse")
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / "clip.r3d", "w") as archive:
        fields = {key: value for key, value in record3d_metadata(frames).items() if key not in without}
        archive.writestr("metadata", json.dumps(fields))
        for index, frame in enumerate(frames):
            jpeg = cv2.imencode(".jpg", frame.color[..., ::-1], FINE_JPEG)[1]
            archive.writestr(f"rgbd/{index}.jpg", jpeg.tobytes())
            archive.writestr(f"rgbd/{index}.depth", lzfse.compress(frame.depth.astype("<f4").tobytes()))
            archive.writestr(f"rgbd/{index}.conf", lzfse.compress(levels(frame).tobytes()))
    return folder / "clip.r3d"


def write_record3d_exr(frames, folder):
    exr = pytest.importorskip("OpenEXR")
    save_text(folder / "metadata.json", [json.dumps(record3d_metadata(frames))])
    (folder / "depth").mkdir()
    for index, frame in enumerate(frames):
        save(folder / f"rgb/{index}.jpg", frame.color)
        channels = {"R": np.array(frame.depth), "G": np.zeros_like(frame.depth), "B": np.zeros_like(frame.depth)}
        exr.File({"type": exr.scanlineimage}, channels).write(str(folder / f"depth/{index}.exr"))
    return folder


def write_polycam(frames, folder, prefix=""):
    for frame in frames:
        name, pose = round(frame.timestamp * 1e6), opengl_pose(frame.camera)
        fields = dict(zip(("fx", "fy", "cx", "cy"), color_intrinsics(frame), strict=True))
        fields |= {"width": frame.color.shape[1], "height": frame.color.shape[0], "blur_score": 150.0}
        fields |= {f"t_{row}{column}": pose[row, column] for row in range(3) for column in range(4)}
        save_text(folder / f"keyframes/{prefix}cameras/{name}.json", [json.dumps(fields)])
        save(folder / f"keyframes/{prefix}images/{name}.jpg", frame.color)
        save(folder / f"keyframes/depth/{name}.png", as_units(frame.depth))
        save(folder / f"keyframes/confidence/{name}.png", np.array([0, 127, 255], np.uint8)[levels(frame)])
    return folder
