"""A mesh as a PLY or a GLB file."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from depthcast.export.images import as_bytes
from depthcast.mapping.mesh import Mesh
from depthcast.splat.ply import local_origin_m
from depthcast.support.atomic import atomic_file
from depthcast.support.errors import InputError


def write_mesh(path: Path, mesh: Mesh, overwrite: bool = False) -> None:
    """GLB if the name ends so, and otherwise PLY."""
    if not len(mesh.faces):
        raise InputError(
            f"{path} was not written: the frames agree on too little surface for a mesh. "
            "`depthcast check` shows how much depth they hold, and whether their poses fit."
        )
    with atomic_file(path, overwrite=overwrite) as file:
        if path.suffix.lower() == ".glb":
            file.write(glb_bytes(mesh))
        else:
            _write_ply(file, mesh)


def glb_bytes(mesh: Mesh) -> bytes:
    """Positions are 32 bits wide, so a far scene's origin goes into its node's transform."""
    import trimesh

    def unlit_and_colored(tree: dict[str, Any]) -> None:
        """The photos hold the light already. trimesh itself would round colours to 8 bits, too few for linear ones."""
        (primitive,) = tree["meshes"][0]["primitives"]
        primitive["attributes"]["COLOR_0"] = primitive["attributes"].pop("_COLOR")
        primitive["material"], unlit = 0, "KHR_materials_unlit"
        matte = {"pbrMetallicRoughness": {"metallicFactor": 0}, "extensions": {unlit: {}}}
        tree.update(materials=[matte], extensionsUsed=[unlit])

    origin_m, rgb = local_origin_m(mesh.vertices), mesh.colors
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4).astype(np.float32)
    attributes = {"_COLOR": linear, "_UNCERTAINTY": mesh.uncertainty}
    surface = trimesh.Trimesh(mesh.vertices - origin_m, mesh.faces, vertex_attributes=attributes, process=False)
    scene = trimesh.Scene()
    scene.add_geometry(surface, geom_name="mesh", transform=trimesh.transformations.translation_matrix(origin_m))
    return trimesh.exchange.gltf.export_glb(scene, include_normals=False, tree_postprocessor=unlit_and_colored)


def _write_ply(file: BinaryIO, mesh: Mesh) -> None:
    """plyfile writes lists a row at a time, and trimesh rounds positions to 32 bits."""
    name, position = ("double", "<f8") if local_origin_m(mesh.vertices).any() else ("float", "<f4")
    vertices = np.empty(len(mesh.vertices), [("xyz", position, 3), ("rgb", "u1", 3), ("error", "<f4")])
    vertices["xyz"], vertices["rgb"], vertices["error"] = mesh.vertices, as_bytes(mesh.colors), mesh.uncertainty
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *(f"property {name} {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "property float uncertainty",
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    file.writelines(["\n".join(header).encode(), vertices.tobytes(), faces.tobytes()])
