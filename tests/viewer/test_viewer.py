"""The viewer, in a real browser. The tests share one page and one server, which are slow to start."""

import base64
import io
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
from analytic import camera_at, plane_depth, world_rays
from layouts.nerfstudio import write_nerfstudio
from PIL import Image
from scipy.spatial.transform import Rotation

import depthcast as dc
from depthcast.mapping.floor_map import FloorMap
from depthcast.viewer.exhibit import Exhibit
from depthcast.viewer.levels import space_slice, tiles
from depthcast.viewer.orders import Workshop
from depthcast.viewer.ruler import first_hit
from depthcast.viewer.text import reading

pytest.importorskip("viser")

FAR_M = np.array([448_000.0, 5_411_000, 35])  # on the floor, 2 m before the wall
GREEN, SAND, YELLOW, PINK = (20, 200, 40), (150, 130, 110), (240, 230, 0), (240, 0, 240)
BLUE = (70, 130, 230)  # of the input cameras
SPOTS_M = {YELLOW: (-0.4, 2, 0.9), PINK: (0.4, 2, 0.3)}  # a metre apart
VIEW_PX, LAPTOP_PX = 520, 650  # the width beside the panel; the height that a browser leaves on a screen of 1366×768
STATUS = re.compile(r"Camera at \((.*)\) m\. Depth at the cross-hair: ([\d.]+) m")
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--enable-unsafe-swiftshader",  # WebGL with no GPU
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def room_frame(aside_m=0.0, wall_m=2.0):
    """A green wall over a floor, far from the origin. The camera is 1 m up, and stores its images on their side."""
    place_m, turn = np.array([aside_m, 0, 1]), Rotation.from_euler("zx", (90, -115), degrees=True).as_rotvec()
    camera = camera_at(place_m, turn, (96, 72), focal=0.7)
    wall, floor = plane_depth(camera, (0, 1, 0), wall_m), plane_depth(camera, (0, 0, 1), 0)
    depth_m = np.where((floor > 0) & (floor < wall), floor, wall)
    color = np.where((depth_m == wall)[..., None], GREEN, SAND).astype(np.uint8)
    for rgb, spot_m in SPOTS_M.items():
        color[np.linalg.norm(place_m + world_rays(camera) * depth_m[..., None] - spot_m, axis=2) < 0.12] = rgb
    return dc.Frame(camera=camera_at(FAR_M + place_m, turn, (96, 72), focal=0.7), color=color, depth=depth_m)


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """Its last frame has the wall further off, and is left out."""
    frames = [room_frame(0.3), room_frame(), room_frame(0.01, wall_m=2.05)]
    return write_nerfstudio(frames, tmp_path_factory.mktemp("viewer") / '<b>"wall')


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@contextmanager
def visiting(browser, *arguments):
    command = [sys.executable, "-m", "depthcast", "view", *arguments, "--port", "0"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores Ctrl-C
    with (
        subprocess.Popen(
            command, env=os.environ | {"PYTHONWARNINGS": "always::DeprecationWarning"}, **options
        ) as server,
        browser.new_page(viewport={"width": VIEW_PX + 325, "height": LAPTOP_PX}) as page,
    ):
        visit = SimpleNamespace(page=page, server=server, errors=[], hosts=set())
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: visit.errors.append(error))
        page.on("console", lambda line: visit.errors.append(line.text) if line.type == "error" else None)
        page.on("request", lambda request: visit.hosts.add(urlsplit(request.url).hostname))
        try:
            page.goto(re.search(r"http://\S+", server.stdout.readline())[0] + "/?fixedDpr=0.5")
            page.get_by_text(STATUS).wait_for()
            page.add_style_tag(content=".mantine-Notification-root {display: none !important}")  # they hide the scene
            yield visit
        finally:
            server.kill()


@pytest.fixture(scope="module")
def visit(browser, capture):
    with visiting(browser, capture, "--inputs", "0,1", "--resolution", "64x48", "--steps", "30") as visit:
        yield visit


@pytest.fixture
def page(visit):
    yield visit.page
    assert not visit.errors and visit.hosts <= {"127.0.0.1", None}


def status(page, unlike=None):
    """The query's position and its depth at the cross-hair, once they differ from `unlike`."""
    line = page.get_by_text(STATUS)
    text = (line.filter(has_not_text=unlike) if unlike else line).inner_text()
    position, depth_m = STATUS.match(text).groups()
    return text, np.array(position.split(", "), float) - FAR_M, float(depth_m)


def like(rgb, within=75):
    return lambda image: np.abs(image - rgb).max(axis=2) < within


def planes(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), int)


def is_teal(image):
    return image[..., 1:].min(axis=2) > image[..., 0] + 20


def view(page):
    return planes(page.screenshot(clip={"x": 0, "y": 0, "width": VIEW_PX, "height": LAPTOP_PX}))


def shows(page, is_wanted, holds=np.any):
    """The pixels of the 3D view that have a colour, once they meet a condition."""
    for _ in range(300):
        if holds(found := is_wanted(view(page))):
            return found
        page.wait_for_timeout(300)
    pytest.fail("the page never showed it")


def middle(found):
    """(x, y)"""
    return np.median(np.nonzero(found), axis=1)[::-1]


def query_picture(page):
    to_url = """image => image.decode().then(() => {
        const canvas = Object.assign(document.createElement("canvas"), {width: 384, height: image.naturalHeight});
        canvas.getContext("2d").drawImage(image, 0, 0);
        return canvas.toDataURL();
    })"""
    return planes(base64.b64decode(page.locator("img[src^=blob]:visible").evaluate(to_url).split(",")[1]))


def pictures(page, holds):
    """The query's picture, once it meets a condition."""
    for _ in range(300):
        if holds(picture := query_picture(page)):
            return picture
        page.wait_for_timeout(200)
    pytest.fail("the picture never came")


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def choose(page, label, option):
    page.get_by_label(label, exact=True).first.click()
    page.get_by_role("option", name=option, exact=True).click()


def drag(page, right_px):
    page.mouse.move(20, 40)
    page.mouse.down()
    page.mouse.move(20 + right_px, 40)
    page.mouse.up()


def reset_view(page):
    settings = page.locator("button:has(.tabler-icon-adjustments), button:has(.tabler-icon-arrow-back)")
    settings.click()
    page.get_by_role("button", name="Reset View").click()
    settings.click()


def bare_scene(page):
    tab(page, "Scene")
    page.get_by_label("Cameras", exact=True).uncheck()
    choose(page, "Surface", "Textured mesh")
    reset_view(page)
    shows(page, like(PINK, 60), lambda found: found.any() and 25 < np.ptp(np.nonzero(found)[1]) < 60)


def save_camera(page, folder):
    """The file's name, and the command for it."""
    with page.expect_download() as download:
        page.get_by_role("button", name="Save this camera").dblclick()
    download.value.save_as(folder / download.value.suggested_filename)
    command = shlex.split(page.locator("code").inner_text())
    page.get_by_role("button", name="Close", exact=True).click()
    page.get_by_role("dialog").wait_for(state="detached")  # a second one would stay
    return download.value.suggested_filename, command


def test_the_first_sight(page):
    text, position_m, depth_m = status(page)
    np.testing.assert_allclose(position_m, (0, 0, 1), atol=0.01)
    assert depth_m == pytest.approx(room_frame().depth[36, 48], abs=0.04) and "expected error" in text
    assert urlsplit(page.url).hostname == "127.0.0.1"
    assert page.title() == '<b>"wall · depthcast' and page.get_by_text('<b>"wall · auto').is_visible()
    box = page.get_by_role("button", name="Save this camera").bounding_box()
    assert box["y"] + box["height"] < LAPTOP_PX
    shows(page, like(GREEN), lambda found: found.mean() > 0.1)
    assert 0 < shows(page, like(BLUE, 30)).mean() < 0.005, "the cameras hide the scene"


def test_the_picture_stands_upright_with_a_crosshair(page):
    choose(page, "Picture", "Colour")
    picture = pictures(page, lambda picture: like(SAND, 5)(picture).mean() > 0.05)
    (wall_x, wall_y), (floor_x, floor_y) = middle(like(GREEN, 5)(picture)), middle(like(SAND, 5)(picture))
    assert floor_y > wall_y + 100 and abs(floor_x - wall_x) < 10
    assert middle(like(YELLOW, 30)(picture))[0] < middle(like(PINK, 30)(picture))[0], "it is mirrored"
    np.testing.assert_allclose(middle(like((0, 0, 0), 5)(picture[36:324])), (192, 144), atol=5)


def test_the_heading_of_expected_error_is_clear_of_its_note(page):
    choose(page, "Picture", "Expected error")
    heading = pictures(page, lambda picture: not like(SAND, 5)(picture).any())[:36]
    title, ink = (np.flatnonzero(like((24, 28, 36), within)(heading).any(axis=0)) for within in (20, 150))
    assert title.max() > 150 and not np.isin(title.max() + np.arange(3, 12), ink).any() and ink.max() > 370


def test_a_click_on_an_input_moves_the_query_and_each_saved_camera_has_its_own_files(page, cli, tmp_path, monkeypatch):
    text, _, _ = status(page)
    first, first_command = save_camera(page, tmp_path)
    page.mouse.click(*middle(shows(page, like(BLUE, 30)) & (np.arange(VIEW_PX) > 180)))  # the other is the query's
    _, position_m, depth_m = status(page, unlike=text)
    np.testing.assert_allclose(position_m, (0.3, 0, 1), atol=0.01)
    second, command = save_camera(page, tmp_path)
    assert first != second and first_command[-1] != command[-1]

    monkeypatch.chdir(tmp_path)
    assert cli(*command[1:], "--no-preview").code == 0
    assert np.load(next(tmp_path.glob(f"{command[-1]}/*/depth.npy")))[24, 32] == pytest.approx(depth_m, abs=6e-4)


def test_the_query_follows_the_view_and_reset_view_goes_back_to_the_first(page):
    text, _, _ = status(page)
    choose(page, "Picture", "Depth")
    page.get_by_label("Follow my view").check()
    first_text, _, _ = status(page, unlike=text)
    page.mouse.move(200, 40)
    for _ in range(40):  # to far past the frames' depths
        if not page.get_by_text(re.compile(r"cross-hair: [0-6]\.")).count():
            break
        page.mouse.wheel(0, 500)
        page.wait_for_timeout(100)
    assert status(page)[2] > 7
    picture = query_picture(page)[36:324, 84:300]
    observed = picture[np.ptp(picture, axis=2) > 20]  # neither stripes nor cross-hair
    assert (observed.max(axis=1) > 100).all() and len(np.unique(observed, axis=0)) > 10

    reset_view(page)
    page.get_by_text(first_text.split(" m. ")[0]).wait_for()
    page.get_by_label("Follow my view").uncheck()


def test_the_surfaces(page):
    bare_scene(page)
    on_mesh = middle(shows(page, like(YELLOW, 100)))
    choose(page, "Surface", "Mesh, by error")
    shows(page, like(GREEN), lambda found: not found.any())
    choose(page, "Surface", "Splat")
    shows(page, like(GREEN), lambda found: found.mean() > 0.1)
    np.testing.assert_allclose(middle(shows(page, like(YELLOW, 100))), on_mesh, atol=10)
    drag(page, 30)
    shows(page, like(YELLOW, 100), lambda found: found.any() and abs(middle(found)[0] - on_mesh[0]) > 10)
    choose(page, "Surface", "None")
    shows(page, like(GREEN), lambda found: not found.any())


def test_two_clicks_on_the_textured_mesh_give_their_distance(page):
    bare_scene(page)
    choose(page, "Surface", "None")
    tab(page, "Measure")
    page.get_by_label("Click to measure").check()
    page.get_by_text("Show a mesh to measure on").wait_for()
    tab(page, "Scene")
    choose(page, "Surface", "Textured mesh")
    tab(page, "Measure")
    page.get_by_text("Click two points").wait_for()
    yellow, pink = (middle(shows(page, like(rgb, 100))) for rgb in SPOTS_M)
    page.mouse.click(10, 10)
    page.get_by_text("No surface was measured there").wait_for()
    page.mouse.click(*yellow)
    drag(page, 0)  # a miss keeps the first end
    page.mouse.click(*pink)
    metres, low_m, high_m = map(float, re.findall(r"\d\.\d+", page.get_by_text("Distance:").inner_text()))
    assert metres == pytest.approx(1, abs=0.02) and low_m < metres < high_m < low_m + 0.1
    shows(page, like((20, 20, 255), 60), lambda found: all(found[int(y), int(x)] for x, y in (yellow, pink)))
    page.get_by_label("Click to measure").uncheck()
    shows(page, like((20, 20, 255), 60), lambda found: not found.any())


def test_the_slice_is_at_a_height_above_the_floor(page):
    """It meets the wall at the height of the pink spot, though the floor is 35 m up in the world."""
    bare_scene(page)
    spot_x, spot_y = middle(shows(page, like(PINK, 100)))
    choose(page, "Map", "Free space")
    page.get_by_text("seen to be free").wait_for()
    assert page.get_by_text("Above floor, m").is_visible() and page.locator("input[value='0.3']").count()
    free = shows(page, is_teal, lambda found: found.mean() > 0.05)
    assert free[:, int(spot_x) - 60].argmax() == pytest.approx(spot_y, abs=15)
    choose(page, "Map", "None")


def test_the_floor_map_lies_on_the_floor(page):
    bare_scene(page)
    floor = shows(page, like(SAND, 30), lambda found: found.mean() > 0.15)
    choose(page, "Map", "Floor map")
    page.get_by_text("drivable").wait_for()
    drivable = shows(page, is_teal, lambda found: found[floor].mean() > 0.3)
    wall_foot = floor[:, 260].argmax()
    assert drivable[:, 260].argmax() > wall_foot - 10
    choose(page, "Surface", "None")
    shows(page, like((220, 20, 50), 45), lambda blocked: blocked[wall_foot - 15 : wall_foot + 15, 260].any())
    choose(page, "Map", "None")


def test_a_scene_without_error_bars_and_ctrl_c_while_its_splat_trains(browser, tmp_path):
    dc.fit([room_frame()], "reproject").save(tmp_path / "room.depthcast")
    with visiting(browser, tmp_path / "room.depthcast", "--steps", "100000") as visit:
        page = visit.page
        assert "no error bars" in status(page)[0]
        page.get_by_label("Picture", exact=True).first.click()
        page.get_by_role("option", name="Coverage").wait_for()
        assert page.get_by_role("option").all_inner_texts() == ["Depth", "Coverage", "Colour"]

        tab(page, "Scene")
        choose(page, "Surface", "Splat")
        page.get_by_text("Training the splat").wait_for()
        shows(page, like(GREEN, 20), lambda found: found.mean() > 0.1)  # a mesh is paler, by viser's tone mapping
        assert not page.get_by_text("The viewer has stopped").is_visible()
        visit.server.send_signal(signal.SIGINT)
        said = visit.server.communicate(timeout=120)[1]
        page.get_by_text("The viewer has stopped").wait_for()
        assert visit.server.returncode == 0 and "Warning" not in said and "Traceback" not in said


def test_a_query_that_sees_nothing_gets_no_figure():
    camera = camera_at(size=(96, 72))
    scene = dc.fit([dc.Frame(camera=camera, depth=np.full((72, 96), 2.0))])
    assert "2.00" in reading(scene.predict(camera), (36, 48))
    for turn, words in ((np.pi, "Nothing in this view was observed"), (0.8, "Nothing at the cross-hair was observed")):
        said = reading(scene.predict(camera_at(rotvec=(0, turn, 0))), (24, 32))
        assert words in said and not re.search(r"\d", said)


def test_a_click_passes_through_the_backs_of_faces_as_the_eye_does():
    corners_m = np.array([[-1.0, -1, 0], [-1, 2, 0.6], [2, -1, 0]])  # it faces -z, and rises along y
    vertices_m = np.concatenate([corners_m + np.array([0, 0, z]) for z in (-1, 1, 2, 3)])
    mesh = SimpleNamespace(vertices=vertices_m, faces=np.array([[0, 1, 2], [5, 4, 3], [9, 10, 11], [6, 7, 8]]))
    np.testing.assert_allclose(first_hit(mesh, np.zeros(3), np.array([0.1, 0, 1])), (0.22, 0, 2.2), atol=1e-12)
    assert first_hit(mesh, np.zeros(3), np.array([1.0, 1, 1])) is None


def test_the_first_view_stays_on_this_side_of_a_wall():
    ahead, back, eye = camera_at(), camera_at(rotvec=(0, np.pi, 0), focal=0.3), SimpleNamespace()
    frames = [dc.Frame(camera=at, depth=np.full((48, 64), depth_m)) for at, depth_m in ((ahead, 4.0), (back, 0.6))]
    exhibit = Exhibit(dc.fit(frames), None, None, Workshop(lambda: None))
    exhibit.place(eye, ahead, behind=True)
    assert 0.45 * exhibit.stage.depth_m > 0.7 and -0.6 < (eye.position + exhibit.stage.origin_m)[2] < -0.2


def test_tiles_cover_each_cell_once_at_its_own_height():
    rng = np.random.default_rng(0)
    states, heights_m = rng.choice([0, 0, 0, 100], (9, 12)), rng.choice([0.0, 0, 0, 1], (9, 12))
    vertices_m, faces = tiles(FloorMap(states=states, cell=0.5, world_from_map=np.eye(4), heights_m=heights_m), 0, 1)
    found = np.zeros((9, 12))
    for (left, bottom, height_m), _, (right, top, _) in vertices_m[faces[::2]] / (0.5, 0.5, 1):
        found[int(bottom) : int(top), int(left) : int(right)] += height_m
    np.testing.assert_array_equal(found, (states == 0) * (1 + heights_m))


def test_the_slice_follows_a_floor_that_rises():
    """The floor steps up by 1 m at x = 12, and only what lies under z = 1 is occupied."""
    scene = SimpleNamespace(occupancy=lambda points_m, radius: np.where(points_m[:, 2] < 1, 100, 0))
    pose = camera_at((10, 20, 0)).world_from_camera
    plan = FloorMap(states=np.zeros((1, 2)), cell=2.0, world_from_map=pose, heights_m=np.array([[0.0, 1]]))
    corners_m = np.array([[9.0, 20, 0], [15, 22, 1]])
    cut = space_slice(scene, (corners_m, corners_m), plan, 0.3)
    (low_m, _), (high_m, _) = tiles(cut, 100, 0), tiles(cut, 0, 0)
    assert np.allclose(low_m[:, 2], 0.3) and np.allclose(high_m[:, 2], 1.3)
    np.testing.assert_allclose([low_m[:, 0].max(), high_m[:, 0].min()], 12, atol=cut.cell)


def test_a_port_in_use_is_refused_before_fitting(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("view", tmp_path / "absent", "--port", taken.getsockname()[1])
    assert result.code == 1 and "cannot listen" in result.err
