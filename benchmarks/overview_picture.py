"""Draw the README's picture, from a generated room that no shipped model has trained on. It needs the tsdf extra.

python benchmarks/overview_picture.py docs/overview.png
"""

import sys
from dataclasses import replace

import numpy as np
import open3d as o3d
from PIL import Image

import depthcast as dc
from depthcast.export import panels
from depthcast.export.images import as_bytes
from depthcast.export.preview import panel_picture
from depthcast.geometry.camera import centre, pixel_rays, resized_camera
from depthcast.geometry.normals import unit
from depthcast.geometry.rigid import pose_of
from depthcast.synthetic.capture import GeneratedCapture

SIZE, SHOWN = (384, 288), 8
SPACE = {0: ((90, 205, 180), "free"), 100: ((40, 44, 56), "occupied"), -1: (panels.MISSING_RGB, "unknown")}


def mesh_panel(mesh, room):
    """From above and behind the cameras. Walls that face away are left out, as in the viewer."""
    target_m = np.median(mesh.vertices, axis=0) * (1, 1, 0.5)
    heading = unit((target_m - np.mean([centre(room.camera(i)) for i in range(len(room))], axis=0)) * (1, 1, 0))
    forward = unit(heading + np.array([0, 0, -0.75]))
    right = unit(np.cross(forward, (0, 0, 1)))
    pose = pose_of(np.c_[right, np.cross(forward, right), forward], target_m - 7.5 * forward)
    eye = dc.Camera(K=[[900, 0, 384], [0, 900, 288], [0, 0, 1]], world_from_camera=pose, width=768, height=576)
    a, b, c = mesh.vertices[mesh.faces.T]
    faces = mesh.faces[(np.cross(b - a, c - a) * (centre(eye) - a)).sum(axis=1) > 0]
    caster = o3d.t.geometry.RaycastingScene()
    caster.add_triangles(mesh.vertices.astype(np.float32), faces.astype(np.uint32))
    rays = pixel_rays(eye) @ pose[:3, :3].T
    hits = caster.cast_rays(np.dstack([np.broadcast_to(centre(eye), rays.shape), rays]).astype(np.float32))
    met = np.isfinite(hits["t_hit"].numpy())
    rgb = np.ones(rays.shape)
    rgb[met] = mesh.colors[faces[hits["primitive_ids"].numpy()[met]]].mean(axis=1)
    return panels.Panel("Mesh", as_bytes(rgb))


def space_panel(scene, mesh):
    low_m, high_m = np.percentile(mesh.vertices[:, :2], (0.5, 99.5), axis=0)
    cell_m = 1.1 * ((high_m - low_m) / SIZE).max()
    rows, columns = np.indices(SIZE[::-1]).reshape(2, -1)
    places_m = (low_m + high_m) / 2 + cell_m * np.c_[columns - SIZE[0] / 2, SIZE[1] / 2 - rows]
    states = scene.occupancy(np.c_[places_m, np.full(len(rows), 0.6)], radius=cell_m)
    rgb = np.uint8([SPACE[state][0] for state in states.tolist()]).reshape(*SIZE[::-1], 3)
    return panels.Panel("Free space", rgb, "at 0.6 m", swatches=tuple(SPACE.values()))


if __name__ == "__main__":
    room = GeneratedCapture(72, 60, (160, 120), sensor="structured-light", pace=1.0, drift=0.3)
    scene, frame = dc.fit(room), room[SHOWN]
    clean = scene.clean(replace(frame, color=room.truth(resized_camera(frame.camera, 768, 576)).color))
    scale, mesh = panels.depth_scale(clean.depth), scene.mesh()
    shown = [
        panels.Panel("Sensor depth", scale.paint(np.where(frame.depth > 0, frame.depth, np.nan)), "", scale),
        panels.Panel("Clean depth", scale.paint(clean.depth), "", scale),
        mesh_panel(mesh, room),
        space_panel(scene, mesh),
    ]
    pictures = [np.pad(panel_picture(panel), ((4, 4), (8, 8), (0, 0)), constant_values=255) for panel in shown]
    Image.fromarray(np.hstack(pictures)).save(sys.argv[1], optimize=True)
