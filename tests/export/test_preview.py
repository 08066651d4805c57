"""preview.png."""

import numpy as np
import pytest
from analytic import camera_at, world_rays

import depthcast as dc
from depthcast.export.preview import preview
from depthcast.scene.scene import views_of


@pytest.mark.parametrize("roll_turns", range(4))
def test_the_sky_is_at_the_top_however_the_camera_was_held(roll_turns):
    camera, up = camera_at(rotvec=(0, 0, roll_turns * np.pi / 2)), np.array([0, -1.0, 0])
    color = np.where((world_rays(camera) @ up > 0)[..., None], (0, 0, 255), (255, 0, 255)).astype(np.uint8)
    scene = dc.fit([dc.Frame(camera=camera, color=color, depth=np.full((48, 64), 2.0))])
    sheet = np.asarray(preview(scene.predict(camera), camera, None, "", "", views_of(scene), up, False), int)
    for part in (sheet[:130], sheet[130:700, :540]):  # the input's thumbnail, and the predicted colour
        sky, ground = (np.nonzero(np.abs(part - rgb).max(axis=2) < 10)[0] for rgb in ((0, 0, 255), (255, 0, 255)))
        assert sky.max() < ground.min()
