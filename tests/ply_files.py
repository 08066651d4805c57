"""PLY files, read by another library than the one under test."""

from trimesh.exchange.ply import load_ply


def ply_vertices(path):
    with path.open("rb") as file:
        return load_ply(file)["metadata"]["_ply_raw"]["vertex"]["data"]
