"""The viewer, in a real browser."""

import io
import re
import shutil
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import depthcast as dc
from depthcast.captures.layouts.nerfstudio import read_cameras
from depthcast.scene.scene import gaussians_of, views_of
from depthcast.viewer.geometry import Stage, splat_arrays

pytest.importorskip("viser")

FAR_M = np.array([448_000.0, 5_411_000, 35])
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


@pytest.fixture(scope="module")
def green_wall():
    """2 m before the camera, far from the world's origin."""
    pose = np.eye(4)
    pose[:3, 3] = FAR_M
    camera = dc.Camera(K=[[40, 0, 24], [0, 40, 18], [0, 0, 1]], world_from_camera=pose, width=48, height=36)
    color = np.tile(np.uint8([20, 200, 40]), (36, 48, 1))
    return dc.fit([dc.Frame(camera=camera, color=color, depth=np.full((36, 48), 2.0))])


@pytest.fixture
def url(green_wall, tmp_path):
    path = tmp_path / "<b>wall.depthcast"
    green_wall.save(path)
    command = [sys.executable, "-m", "depthcast", "view", path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
            server.send_signal(signal.SIGINT)
            server.wait(60)
        except subprocess.TimeoutExpired:
            if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as it is in a shell's background job
                raise
        finally:
            server.kill()


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 900, "height": 400})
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


def green_share(page):
    rgb = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)[:, :450]
    return np.mean((rgb[..., 1] > rgb[..., 0] + 80) & (rgb[..., 1] > rgb[..., 2] + 80))


def test_the_page_shows_splats_and_predicts_at_a_moved_camera(page, url, green_wall):
    assert urlsplit(url).hostname == "127.0.0.1"
    errors, hosts = [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    page.goto(url)
    text, position_m, depth_m = status(page)
    np.testing.assert_allclose(position_m, FAR_M, rtol=0, atol=0.01)
    assert depth_m == pytest.approx(2, abs=0.02) and "±" in text
    assert page.get_by_text("<b>wall.depthcast").is_visible()
    assert page.locator("img[src^='blob:']").count() == 3  # depth, uncertainty and coverage
    assert any(green_share(page) > 0.1 for _ in range(60))

    page.get_by_label("Follow my view").check()
    text, before_m, _ = status(page, unlike=text)
    page.mouse.move(60, 330)
    page.mouse.down()
    page.mouse.move(100, 330)
    page.mouse.up()
    _, after_m, _ = status(page, unlike=text)
    assert abs(after_m[0] - before_m[0]) > 0.005

    # Once the camera has come to rest, the saved file gives the depth that the page shows.
    page.get_by_label("Follow my view").uncheck()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save this camera").click()
    ((_, camera),) = read_cameras(download.value.path())
    page.get_by_text(f"Depth at the centre: {green_wall.predict(camera).depth[18, 24]:.3f} m").wait_for()
    assert not errors and hosts <= {"127.0.0.1", None}


def test_small_splats_survive_the_browsers_half_floats(green_wall):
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
