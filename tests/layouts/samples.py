"""One small capture in each layout."""

from functools import partial

from layouts import data_sets, phones
from layouts.nerfstudio import write_nerfstudio
from layouts.room import room_frames, shrunk
from layouts.ros import write_bag

_PHONE = {"color_scale": 2, "zoom": 0.02, "intrinsics": (50, 50, 31.9, 23.1)}

# Name: the format that must be detected, the writer, and the cameras that the layout can hold.
SAMPLES = {
    "nerfstudio": ("nerfstudio", write_nerfstudio, _PHONE),
    "3d-scanner-app": ("3d-scanner-app", phones.write_scanner_app, _PHONE),
    "stray-scanner": ("stray-scanner", phones.write_stray, _PHONE),
    "record3d": ("record3d", phones.write_record3d, _PHONE),
    "record3d-exr": ("record3d", phones.write_record3d_exr, _PHONE),
    "polycam": ("polycam", phones.write_polycam, _PHONE),
    "arkitscenes": ("arkitscenes", data_sets.write_arkitscenes, {"zoom": 0.02}),
    "arkitscenes-3dod": ("arkitscenes", partial(data_sets.write_arkitscenes, kind="3dod"), {"zoom": 0.02}),
    "replica": ("replica", data_sets.write_replica, {"intrinsics": (30, 30, 29.5, 16.5), "size": (60, 34)}),
    "tum": ("tum", data_sets.write_tum, {"intrinsics": shrunk(535.4, 539.2, 320.1, 247.6)}),
    "icl-nuim": ("icl-nuim", data_sets.write_icl_nuim, {"intrinsics": shrunk(481.2, 480, 319.5, 239.5)}),
    "scannet": ("scannet", data_sets.write_scannet, {}),
    "3dmatch": ("3dmatch", data_sets.write_3dmatch, {}),
    "redwood": ("redwood", data_sets.write_redwood, {"intrinsics": shrunk(525, 525, 319.5, 239.5)}),
    "folder": ("folder", data_sets.write_folder, {"color_scale": 2}),
    "ros1": ("ros", write_bag, {}),
    "ros2": ("ros", partial(write_bag, kind="db3"), {}),
    "mcap": ("ros", partial(write_bag, kind="mcap"), {}),
}


def write_sample(name, folder, count=4):
    """The path to load, and the frames that it holds."""
    _, write, cameras = SAMPLES[name]
    frames = room_frames(count, **cameras)
    return write(frames, folder), frames
