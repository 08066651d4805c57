"""What `demo` makes of a whole capture with z up: a splat, a textured mesh and a floor map, and one picture of all."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from matplotlib import colormaps

from depthcast.captures.capture import Capture
from depthcast.export import panels
from depthcast.export.images import as_bytes
from depthcast.export.mesh import textured_mesh, write_mesh
from depthcast.export.occupancy import write_occupancy_maps
from depthcast.export.panels import Panel, Scale
from depthcast.export.preview import sheet_of
from depthcast.export.splats import write_splats
from depthcast.geometry.camera import Camera, centre, resized_camera
from depthcast.geometry.normals import unit
from depthcast.geometry.rigid import pose_of
from depthcast.mapping.floor_map import FloorMap, Robot
from depthcast.mapping.map import FREE, OCCUPIED, UNKNOWN
from depthcast.mapping.mesh import Mesh
from depthcast.mapping.upright import AXES
from depthcast.scene.fitting import fit
from depthcast.scene.scene import Scene
from depthcast.splat.devices import make_renderer
from depthcast.splat.training.train import Training
from depthcast.support.atomic import atomic_file
from depthcast.texture.raster import Triangles, rasterised
from depthcast.texture.texture import Texture

PICTURE, SPLAT, MESH, MAP = "results.png", "splat.ply", "mesh.glb", "map.yaml"
_SPLAT_STEPS, _SPLAT_GAUSSIANS = 400, 60_000  # a quick look: `export --splats` trains for longer
_ROBOT = Robot(height_m=1.0, step_m=0.05, cell_m=0.05)
_DISTANCE_HEIGHT_M = 0.8
_FLOOR_KEY = {
    FREE: ((90, 205, 180), "drivable"),
    OCCUPIED: ((40, 44, 56), "blocked"),
    UNKNOWN: (panels.MISSING_RGB, "unknown"),
}
_DISTANCE_SCALE = Scale(colormaps["viridis"], 0.03, 1.0, {0.03: "3 cm", 0.1: "10 cm", 0.3: "30 cm", 1.0: "1 m"})


def write_showcase(folder: Path, capture: Capture, camera: Camera, report: Callable[[str, float], None]) -> None:
    """Depth and the splat are shown at `camera`, which should be none of the capture's."""
    report("Fitting the room", 0)
    scene = fit(capture)
    prediction = scene.predict(camera)
    assert prediction.uncertainty is not None

    report("Mapping the floor", 0.15)
    write_occupancy_maps(scene, folder / MAP, _ROBOT, None, "z", overwrite=False)
    plan = scene.floor_map(_ROBOT.height_m, _ROBOT.step_m, _ROBOT.cell_m)

    mesh, texture = textured_mesh(scene, capture, lambda doing, share: report(doing, 0.2 + 0.3 * share))
    assert texture is not None
    write_mesh(folder / MESH, mesh, texture, AXES["z"])

    training = Training(capture, _SPLAT_STEPS, _SPLAT_GAUSSIANS)
    gaussians = training.run(lambda done, steps: report("Training a splat", 0.5 + 0.5 * done / steps))
    write_splats(folder / SPLAT, gaussians, up=AXES["z"])
    splat_rgb = as_bytes(make_renderer(gaussians).render(camera).color)

    columns = {
        "Depth at any camera": [
            panels.depth_panel(prediction, panels.depth_scale(prediction.depth)),
            panels.error_panel("Expected error", prediction.uncertainty),
        ],
        "A splat and a mesh": [
            Panel("Splat", splat_rgb, f"{len(gaussians):,} Gaussians"),
            Panel("Textured mesh", mesh_picture(mesh, texture, _raised(camera)), f"{len(mesh.faces):,} faces"),
        ],
        "Free space": _map_panels(scene, plan),
    }
    with atomic_file(folder / PICTURE) as file:
        sheet_of(columns).save(file, "png")


def mesh_picture(mesh: Mesh, texture: Texture, camera: Camera) -> np.ndarray:
    """(H, W, 3) uint8 on white. Faces that look away are left out, which opens a room's near walls."""
    triangles = Triangles.of(mesh.vertices, mesh.faces)
    faces = np.flatnonzero(((centre(camera) - triangles.corners_m[:, 0]) * triangles.normals).sum(axis=1) > 0)
    corners = triangles.projected(camera, faces)
    owners = rasterised(corners, camera.width, camera.height)[0]
    rows, columns = np.nonzero(owners >= 0)
    seen, pixels = owners[rows, columns], np.c_[columns, rows, np.ones(len(rows))]
    weights = np.linalg.solve(corners[seen].transpose(0, 2, 1), pixels[..., None])
    uv = np.zeros((*owners.shape, 2), np.float32)
    uv[rows, columns] = (weights * texture.uv[faces[seen]]).sum(axis=1) / weights.sum(axis=1)
    rgb = cv2.remap(texture.image, uv * np.array(texture.image.shape[1::-1], np.float32) - 0.5, None, cv2.INTER_LINEAR)
    return np.where(owners[..., None] >= 0, rgb, np.uint8(255))


def _raised(camera: Camera) -> Camera:
    """From further back and above, looking at the floor ahead of this camera."""
    ahead = unit(camera.world_from_camera[:3, 2] * (1, 1, 0))
    forward, right = unit(ahead - 0.9 * AXES["z"]), np.cross(ahead, AXES["z"])
    pose = pose_of(
        np.c_[right, np.cross(forward, right), forward], centre(camera) * (1, 1, 0) + 2 * ahead - 3.2 * forward
    )
    return replace(resized_camera(camera, 3 * camera.width, 3 * camera.height), world_from_camera=pose)


def _map_panels(scene: Scene, plan: FloorMap) -> Sequence[Panel]:
    colors = np.zeros((*plan.states.shape, 3), np.uint8)
    for state, (rgb, _) in _FLOOR_KEY.items():
        colors[plan.states == state] = rgb
    rows, columns = np.indices(plan.states.shape).reshape(2, -1)
    places_m = np.c_[plan.cell * (np.c_[columns, rows] + 0.5), plan.heights_m.ravel() + _DISTANCE_HEIGHT_M]
    points_m = places_m @ plan.world_from_map[:3, :3].T + plan.world_from_map[:3, 3]
    distances_m = np.where(scene.occupancy(points_m) == UNKNOWN, np.nan, scene.distance(points_m)[0])
    distance_rgb = _DISTANCE_SCALE.paint(distances_m.reshape(plan.states.shape))
    area = f"{np.count_nonzero(plan.states == FREE) * plan.cell**2:.1f} m² drivable"
    return [
        Panel("Floor map", colors[::-1], area, swatches=tuple(_FLOOR_KEY.values())),
        Panel("Distance to things", distance_rgb[::-1], f"{_DISTANCE_HEIGHT_M:g} m up", _DISTANCE_SCALE),
    ]
