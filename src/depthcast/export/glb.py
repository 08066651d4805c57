"""A mesh as binary glTF 2.0. trimesh's writer would round linear colours to 8 bits, and encode the texture anew."""

import json
import struct
from typing import Any

import numpy as np

from depthcast.mapping.mesh import Mesh
from depthcast.mapping.upright import upright_from_world
from depthcast.splat.ply import local_origin_m
from depthcast.texture.texture import Texture

_FLOAT, _UNSIGNED_INT, _VERTICES, _INDICES = 5126, 5125, 34962, 34963
_LINEAR, _MIPMAPPED, _CLAMPED = 9729, 9987, 33071
_UNLIT = "KHR_materials_unlit"  # the photos hold the light already


def glb_bytes(mesh: Mesh, texture: Texture | None = None, up: np.ndarray | None = None) -> bytes:
    """The vertices keep the world's axes. Their node turns `up` to glTF's +y, and adds back a far scene's origin."""
    origin_m, data, views, accessors = local_origin_m(mesh.vertices), bytearray(), [], []

    def view(chunk: bytes, **target: int) -> int:
        views.append({"buffer": 0, "byteOffset": len(data), "byteLength": len(chunk), **target})
        data.extend(chunk + bytes(-len(chunk) % 4))
        return len(views) - 1

    def accessor(rows: np.ndarray, target: int = _VERTICES) -> int:
        kind, code = ("<f4", _FLOAT) if target == _VERTICES else ("<u4", _UNSIGNED_INT)
        rows = rows.astype(kind).reshape(len(rows), -1)
        layout = {"componentType": code, "count": len(rows), "type": ("SCALAR", "VEC2", "VEC3")[rows.shape[1] - 1]}
        bounds = {"min": rows.min(axis=0).tolist(), "max": rows.max(axis=0).tolist()}
        accessors.append({"bufferView": view(rows.tobytes(), target=target), **layout, **bounds})
        return len(accessors) - 1

    tree: dict[str, Any] = {"asset": {"version": "2.0", "generator": "depthcast"}, "extensionsUsed": [_UNLIT]}
    matte: dict[str, Any] = {"metallicFactor": 0}
    if texture:
        vertices, uv, faces = texture.cut_at_seams(mesh.faces)
        paint = {"TEXCOORD_0": accessor(uv)}
        matte["baseColorTexture"] = {"index": 0}
        tree["images"] = [{"bufferView": view(texture.jpeg()), "mimeType": "image/jpeg"}]
        tree["samplers"] = [{"magFilter": _LINEAR, "minFilter": _MIPMAPPED, "wrapS": _CLAMPED, "wrapT": _CLAMPED}]
        tree["textures"] = [{"source": 0, "sampler": 0}]
    else:
        vertices, faces, rgb = np.arange(len(mesh.vertices)), mesh.faces, mesh.colors
        paint = {"COLOR_0": accessor(np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4))}
    attributes = {
        "POSITION": accessor(mesh.vertices[vertices] - origin_m),
        "_UNCERTAINTY": accessor(mesh.uncertainty[vertices]),
        **paint,
    }
    primitive = {"attributes": attributes, "indices": accessor(faces.ravel(), _INDICES), "material": 0}
    tree |= {
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": "mesh", "mesh": 0} | _placement(origin_m, up)],
        "meshes": [{"name": "mesh", "primitives": [primitive]}],
        "materials": [{"pbrMetallicRoughness": matte, "extensions": {_UNLIT: {}}}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": len(data)}],
    }
    text = json.dumps(tree).encode()
    text += b" " * (-len(text) % 4)
    chunks = [struct.pack("<I4s", len(text), b"JSON"), text, struct.pack("<I4s", len(data), b"BIN"), bytes(data)]
    return b"".join([struct.pack("<4sII", b"glTF", 2, 12 + sum(map(len, chunks))), *chunks])


def _placement(origin_m: np.ndarray, up: np.ndarray | None) -> dict[str, list[float]]:
    matrix = np.eye(4)
    if up is not None:
        matrix[:3, :3] = upright_from_world(up)
    matrix[:3, 3] = matrix[:3, :3] @ origin_m
    return {} if (matrix == np.eye(4)).all() else {"matrix": matrix.T.ravel().tolist()}
