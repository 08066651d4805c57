"""The demo's three results, on a smaller room than its own."""

import numpy as np
import trimesh
import yaml
from PIL import Image

import depthcast as dc
from depthcast.cli import demo
from depthcast.export import showcase
from depthcast.export.mesh import textured_mesh
from depthcast.splat.devices import make_renderer
from depthcast.splat.ply import read_ply
from depthcast.synthetic.capture import GeneratedCapture


def test_the_demo_writes_the_three_results(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(demo._ROOM, "size", (64, 48))
    monkeypatch.setattr(showcase, "_SPLAT_STEPS", 40)
    result = cli("demo", "--out", out := tmp_path / "demo")
    assert result.code == 0 and str(out / "results.png") in result.out

    room = GeneratedCapture(**demo._ROOM)
    truth = room.truth(room.camera(5))
    drawn = make_renderer(read_ply(out / "splat.ply")).render(truth.camera)
    assert np.abs(drawn.color - truth.color).mean() < 0.1
    assert trimesh.load(out / "mesh.glb", force="mesh").visual.material.baseColorTexture.width > 100
    plan = yaml.safe_load((out / "map.yaml").read_text())
    assert 5 < (np.asarray(Image.open(out / plan["image"])) == 254).sum() * plan["resolution"] ** 2 < 50  # m² free
    sheet = np.asarray(Image.open(out / "results.png"))
    for row in np.array_split(sheet, 2):
        assert all((np.ptp(panel, axis=2) > 30).mean() > 0.03 for panel in np.array_split(row, 3, axis=1))


def test_the_picture_of_a_textured_mesh_is_the_photo():
    frame = GeneratedCapture(72, 1, (96, 72), sensor="exact")[0]
    picture = showcase.mesh_picture(*textured_mesh(dc.fit([frame])), frame.camera)
    drawn = picture.min(axis=2) < 255
    assert drawn.mean() > 0.5 and np.median(np.abs(picture.astype(int) - frame.color)[drawn]) < 6
