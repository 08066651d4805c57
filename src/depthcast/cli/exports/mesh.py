"""depthcast export --mesh."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import typer

from depthcast.cli.exports.output import Output
from depthcast.cli.terminal import counted, progress_bar
from depthcast.support.errors import InputError

if TYPE_CHECKING:
    from depthcast.cli.sources import LazySource


def _parse_faces(count: int, flag: str) -> int:
    from depthcast.mapping.mesh import LEAST_FACES

    if count < LEAST_FACES:
        raise typer.BadParameter(f"it must be {LEAST_FACES} or more.", param_hint=flag)
    return count


def _parse_box(text: str, flag: str) -> list[list[float]]:
    from depthcast.mapping.mesh import checked_box

    try:
        return checked_box(text.split(",")).tolist()
    except InputError:
        complaint = f"{text!r} is not a box. Write two opposite corners in metres, as in -1,-1,0,1,1,2."
        raise typer.BadParameter(complaint, param_hint=flag) from None


class MeshOutput(Output):
    name = "mesh"
    help = "Write a mesh, with a texture from the photos. A PLY file has colours at its vertices instead."
    suffixes = (".glb", ".obj", ".ply")
    flags: ClassVar = {
        "faces": (int, "N", "At most so many triangles.  [default: as few as stay within the mesh's error]"),
        "crop": (str, "X,Y,Z,X,Y,Z", "Only what lies between these opposite corners, in the capture's frame."),
        "upright": (bool, None, "Turn the file so that viewers show it upright, and record the turn in its header."),
    }
    parsers: ClassVar = {"faces": _parse_faces, "crop": _parse_box}
    refines_poses = True

    def files(self) -> list[Path]:
        from depthcast.export.mesh import mesh_files

        return mesh_files(self.path)

    def write(self, source: "LazySource") -> None:
        from depthcast.export.mesh import textured_mesh, write_mesh
        from depthcast.mapping.upright import up_of
        from depthcast.scene.scene import views_of

        scene, capture, suffix = source.scene, source.capture, self.path.suffix.lower()
        shape = {name: self.options.get(name) for name in ("faces", "crop")}
        stands = suffix == ".glb" or self.options.get("upright")
        if capture is not None and source.chosen:
            capture = capture._part(source.chosen)
        with progress_bar() as report:
            if suffix == ".ply":
                report("Meshing", 0)
                mesh, texture = scene.mesh(**shape), None
            else:
                mesh, texture = textured_mesh(scene, capture, report, **shape)
            if not len(mesh.faces):
                raise InputError(f"{self.path} was not written: {self._why_empty()}")
            write_mesh(self.path, mesh, texture, up_of(views_of(scene)) if stands else None)
        painted = " and a texture of {1}×{0}".format(*texture.image.shape) if texture else ""
        print(f"Wrote {counted(len(mesh.faces), 'face')}{painted} to {self.path}")
        if not stands:
            source.say_up()

    def _why_empty(self) -> str:
        if "crop" in self.options:
            return "no surface lies inside --crop. Read the corners off an uncropped PLY or OBJ file."
        return (
            "the frames agree on too little surface for a mesh. "
            "`depthcast check` shows how much depth they hold, and whether their poses fit."
        )
