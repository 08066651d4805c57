"""A scene's mesh, with a texture from the photos, as a GLB, an OBJ or a PLY file."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from depthcast.captures.capture import Capture
from depthcast.export.glb import glb_bytes
from depthcast.export.images import as_bytes
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.mapping.mesh import Mesh, mesh_of
from depthcast.mapping.upright import upright_from_world
from depthcast.scene.scene import Scene, noises_of, pictures_of
from depthcast.splat.ply import local_origin_m
from depthcast.support.atomic import atomic_file, write_bytes
from depthcast.support.limits import within_memory
from depthcast.support.ply import write_elements
from depthcast.texture.looks import Photos
from depthcast.texture.texture import Progress, Texture, texture_of


@within_memory("The mesh")
def textured_mesh(
    scene: Scene,
    capture: Capture | None = None,
    progress: Progress | None = None,
    faces: int | None = None,
    crop: ArrayLike | None = None,
) -> tuple[Mesh, Texture | None]:
    """The photos are the capture's, or else the keyframes'. There is no texture if none shows the mesh."""
    views, progress = pictures_of(scene).views, progress or (lambda doing, share: None)
    if capture is None:
        colored = [view for view in views if view.color is not None]
        photos = Photos([view.camera for view in colored], lambda index: _frame_of(colored[index]))
    else:
        indices = np.flatnonzero(capture.has_color).tolist()
        photos = Photos([capture.camera(index) for index in indices], lambda index: capture[indices[index]])
    progress("Meshing", 0)
    mesh = mesh_of(views, noises_of(scene), faces, crop, keeps_colors=False)
    return mesh, texture_of(mesh, photos, progress) if len(mesh.faces) and photos.cameras else None


def _frame_of(view: View) -> Frame:
    color, color_camera = (view.photo.pixels(), view.photo.camera) if view.photo else (view.color, None)
    return Frame(camera=view.camera, depth=view.depth_m, color=color, color_camera=color_camera)


def mesh_files(path: Path) -> list[Path]:
    """An OBJ file has a material and an image beside it. It names them in lines that are split at spaces."""
    stem = re.sub(r"[\s#]", "_", path.stem)
    beside = [path.with_name(f"{stem}.mtl"), path.with_name(f"{stem}_texture.jpg")]
    return [path, *beside] if path.suffix.lower() == ".obj" else [path]


def write_mesh(path: Path, mesh: Mesh, texture: Texture | None, up: np.ndarray | None) -> None:
    """In the format that the name ends in. With `up` it stands upright, and records the turn."""
    comments = []
    if path.suffix.lower() == ".glb":
        return write_bytes(path, glb_bytes(mesh, texture, up))
    if up is not None:
        turn = upright_from_world(up)
        mesh = replace(mesh, vertices=mesh.vertices @ turn.T)
        comments.append(" ".join(["depthcast 2 upright_from_world", *map(repr, turn.ravel().tolist())]))
    if path.suffix.lower() == ".obj":
        return _write_obj(path, mesh, texture, comments)
    return _write_ply(path, mesh, comments)


def _write_obj(path: Path, mesh: Mesh, texture: Texture | None, comments: list[str]) -> None:
    """Seams part only the texture's coordinates, so the surface stays in one piece."""
    _, material, image = mesh_files(path)
    with atomic_file(path) as file:
        file.writelines(f"# {comment}\n".encode() for comment in comments)
        if texture is None:
            np.savetxt(file, np.c_[mesh.vertices, mesh.colors], "v %.6f %.6f %.6f %.3f %.3f %.3f")
            np.savetxt(file, mesh.faces + 1, "f %d %d %d")
            return
        _, uv, uv_faces = texture.cut_at_seams(mesh.faces)
        file.write(b"mtllib %s\nusemtl photos\n" % os.fsencode(material.name))
        np.savetxt(file, mesh.vertices, "v %.6f %.6f %.6f")
        np.savetxt(file, np.c_[uv[:, 0], 1 - uv[:, 1]], "vt %.7f %.7f")
        np.savetxt(file, np.dstack([mesh.faces, uv_faces]).reshape(-1, 6) + 1, "f %d/%d %d/%d %d/%d")
        write_bytes(image, texture.jpeg())
        write_bytes(material, b"newmtl photos\nKd 1 1 1\nKs 0 0 0\nillum 1\nmap_Kd %s\n" % os.fsencode(image.name))


def _write_ply(path: Path, mesh: Mesh, comments: list[str]) -> None:
    positions_m = mesh.vertices.astype(np.float64 if local_origin_m(mesh.vertices).any() else np.float32)
    columns = *positions_m.T, *as_bytes(mesh.colors).T, mesh.uncertainty
    vertices = dict(zip(("x", "y", "z", "red", "green", "blue", "uncertainty"), columns, strict=True))
    with atomic_file(path) as file:
        write_elements(file, {"vertex": vertices, "face": {"vertex_indices": mesh.faces}}, comments)
