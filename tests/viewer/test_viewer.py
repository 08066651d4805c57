"""The viewer, in a real browser."""

import io
import re
import shlex
import shutil
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pytest
from analytic import camera_at
from layouts.nerfstudio import write_nerfstudio
from PIL import Image
from scipy.ndimage import binary_erosion
from scipy.spatial.transform import Rotation

import depthcast as dc
from depthcast.mapping.space import FREE, OCCUPIED, UNKNOWN
from depthcast.scene.scene import gaussians_of, views_of
from depthcast.viewer.exhibit import SPACE_RGBA, Exhibit
from depthcast.viewer.geometry import Stage, splat_arrays
from depthcast.viewer.text import reading

pytest.importorskip("viser")

FAR_M = np.array([448_000.0, 5_411_000, 35])
GREEN = (20, 200, 40)
LAPTOP_PX = 650  # the height that a browser leaves on a screen of 1366×768
STATUS = re.compile(r"Camera at \((.*)\) m\. Depth at the centre: ([\d.]+) m")
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--enable-unsafe-swiftshader",  # WebGL with no GPU
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def wall_frame(depth_m=2.0, aside_m=0.0):
    """Of a green wall, far from the world's origin."""
    camera = camera_at(FAR_M + np.array([aside_m, 0, 0]), size=(96, 72))
    return dc.Frame(camera=camera, color=np.tile(np.uint8(GREEN), (72, 96, 1)), depth=np.full((72, 96), depth_m))


@pytest.fixture
def server(tmp_path):
    """Shows a capture of the wall. Its second frame has the wall further off, and is left out."""
    write_nerfstudio([wall_frame(), wall_frame(2.05, 0.01)], tmp_path / "<b>wall")
    flags = ["--inputs", "0", "--resolution", "64x48", "--port", "0"]
    command = [sys.executable, "-m", "depthcast", "view", tmp_path / "<b>wall", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url = re.search(r"http://\S+", process.stdout.readline())[0]
            yield process
        finally:
            process.kill()


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 800, "height": LAPTOP_PX})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def status(page, unlike=None):
    """The query's position and its depth at the centre, once they differ from `unlike`."""
    line = page.get_by_text(STATUS)
    line = line.filter(has_not_text=unlike) if unlike else line
    text = line.inner_text()
    position, depth_m = STATUS.match(text).groups()
    return text, np.array(position.split(", "), float), float(depth_m)


def is_green(red, green, blue):
    return (green > red + 60) & (green > blue + 60)


def is_teal(red, green, blue):
    return (green > red + 80) & (blue > red + 60) & (green > blue)


def shows(page, is_wanted, share):
    """The pixels of the 3D view that have a colour, once they are more than that share of it."""
    for _ in range(20):
        shot = Image.open(io.BytesIO(page.screenshot(clip={"x": 0, "y": 0, "width": 470, "height": LAPTOP_PX})))
        if (found := is_wanted(*np.asarray(shot.convert("RGB"), int).transpose(2, 0, 1))).mean() > share:
            return found
        page.wait_for_timeout(300)
    pytest.fail(f"the page never showed {is_wanted.__name__}")


def choose(page, label, option):
    page.get_by_label(label, exact=True).first.click()
    page.get_by_role("option", name=option, exact=True).click()


def test_a_visit(page, server, cli, tmp_path, monkeypatch):
    """One test, since a browser and a server are slow to start."""
    assert urlsplit(server.url).hostname == "127.0.0.1"
    errors, hosts = [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    page.goto(server.url)
    text, position_m, depth_m = status(page)
    np.testing.assert_allclose(position_m, FAR_M, rtol=0, atol=0.01)
    assert depth_m == pytest.approx(2, abs=0.02) and "expected error" in text
    assert page.get_by_text("<b>wall").is_visible() and page.get_by_text("The query: drag").is_visible()
    box = page.get_by_text(STATUS).bounding_box()
    assert box["y"] + box["height"] < LAPTOP_PX
    shows(page, is_green, 0.1)

    page.get_by_label("Follow my view").check()
    text, before_m, _ = status(page, unlike=text)
    page.mouse.move(60, 330)
    page.mouse.down()
    page.mouse.move(80, 330)
    page.mouse.up()
    _, after_m, _ = status(page, unlike=text)
    assert abs(after_m[0] - before_m[0]) > 0.005

    # Once the camera has come to rest, the command that the page gives predicts the depth that it shows.
    page.get_by_label("Follow my view").uncheck()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save this camera").click()
    download.value.save_as(tmp_path / "cameras.json")
    monkeypatch.chdir(tmp_path)
    assert cli(*shlex.split(page.locator("code").inner_text())[1:]).code == 0
    depth_m = np.load(next(tmp_path.glob("prediction/*/depth.npy")))
    page.get_by_role("button", name="Close", exact=True).click()
    page.get_by_text(f"Depth at the centre: {depth_m[24, 32]:.3f} m").wait_for()

    page.get_by_role("tab", name="Scene").click()
    page.get_by_label("Free space").check()
    shows(page, is_teal, 0.01)
    page.get_by_label("Free space").uncheck()
    choose(page, "Surface", "Mesh, by error")
    shows(page, lambda *rgb: ~is_green(*rgb), 0.99)
    choose(page, "Surface", "Splats")
    green = shows(page, is_green, 0.1)
    page.mouse.move(200, 300)
    for _ in range(20):  # until the wall's 3,072 splats share fewer pixels than that
        if green.sum() > 3000:
            page.mouse.wheel(0, 1000)
            page.wait_for_timeout(300)  # the camera glides
            green = shows(page, is_green, 0)
    assert green.sum() <= 3000 and binary_erosion(green, iterations=2).any(), "the splats fell into holes"

    assert not page.get_by_text("The viewer has stopped").is_visible()
    server.kill()
    page.get_by_text("The viewer has stopped").wait_for()
    assert not errors and hosts <= {"127.0.0.1", None}


def test_a_query_that_sees_nothing_gets_no_figure():
    scene = dc.fit([wall_frame()])
    assert "2.00" in reading(scene.predict(wall_frame().camera))
    for turn, words in ((np.pi, "Nothing in this view was observed"), (0.8, "Nothing at the centre was observed")):
        said = reading(scene.predict(camera_at(FAR_M, (0, turn, 0))))
        assert words in said and not re.search(r"\d", said)


def test_the_slice_lies_level_and_shows_each_state_where_it_is():
    exhibit = Exhibit(dc.fit([wall_frame()]))
    picture = exhibit.space_slice(FAR_M @ exhibit.stage.up)
    height, width, _ = picture["image"].shape
    turn = Rotation.from_quat(np.roll(picture["wxyz"], -1))
    for offset_m, state in (((0, 0, 1), FREE), ((0.3, 0, 2), OCCUPIED), ((1, 0, 0.3), UNKNOWN)):
        x_m, y_m, z_m = turn.inv().apply(FAR_M + offset_m - exhibit.stage.origin_m - picture["position"])
        row, column = height * (0.5 + y_m / picture["render_height"]), width * (0.5 + x_m / picture["render_width"])
        assert abs(z_m) < 1e-6 and tuple(picture["image"][int(row), int(column)]) == SPACE_RGBA[state]


def test_small_splats_survive_the_browsers_half_floats():
    green_wall = dc.fit([wall_frame()], "reproject")
    gaussians = gaussians_of(green_wall)
    gaussians = type(gaussians)(**gaussians.arrays() | {"log_scales": gaussians.log_scales - 5})
    sent = splat_arrays(gaussians, Stage.around(views_of(green_wall)), 1)
    variances_m2 = np.trace(sent["covariances"].astype(np.float16), axis1=1, axis2=2, dtype=float) * sent["scale"] ** 2
    np.testing.assert_allclose(variances_m2, np.exp(2 * gaussians.log_scales).sum(1), rtol=0.01)
    np.testing.assert_allclose(sent["centers"].astype(np.float32) * sent["scale"], gaussians.means_m - FAR_M, atol=1e-5)


def test_a_port_in_use_is_refused_before_fitting(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("view", tmp_path / "absent", "--port", taken.getsockname()[1])
    assert result.code == 1 and "cannot listen" in result.err
