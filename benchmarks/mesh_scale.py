"""The time that a mesh and its texture take, for copies of one generated room in a row.

python benchmarks/mesh_scale.py [--rooms 1,10]
"""

import argparse
import time
from dataclasses import replace

import depthcast as dc
from depthcast.geometry.view import view_of
from depthcast.mapping.mesh import mesh_of
from depthcast.sensing.fitting import fit_noises
from depthcast.synthetic.capture import GeneratedCapture
from depthcast.texture.looks import Photos
from depthcast.texture.texture import texture_of

APART_M = 10


def moved(frame: dc.Frame, rooms: int) -> dc.Frame:
    pose = frame.camera.world_from_camera.copy()
    pose[0, 3] += APART_M * rooms
    return replace(frame, camera=replace(frame.camera, world_from_camera=pose))


def timed(frames: list[dc.Frame]) -> str:
    views = [view_of(frame) for frame in frames]
    noises, start_s = fit_noises(views), time.process_time()
    mesh, meshed_s = mesh_of(views, noises, keeps_colors=False), time.process_time()
    texture_of(mesh, Photos([frame.camera for frame in frames], frames.__getitem__), lambda *_: None)
    seconds = f"mesh {meshed_s - start_s:.2f} s, texture {time.process_time() - meshed_s:.2f} s of CPU"
    return f"{len(frames)} frames, {len(mesh.faces):,} faces: {seconds}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rooms", default="1,10", help="counts, with commas")
    room = GeneratedCapture(3, 20, layout="room", sensor="structured-light", pace=4)[:]
    timed(room[:3])  # compiling stays out of the times
    for count in map(int, parser.parse_args().rooms.split(",")):
        print(f"{count} rooms,", timed([moved(frame, at) for at in range(count) for frame in room]))
