"""The round trip of docs/outputs.md, through a real server. LABEL_STUDIO names the `label-studio` executable."""

import os
import shutil
import socket
import subprocess
import time

import numpy as np
import pytest

import lcl_torch
from lcl_torch.outputs.annotated import read_annotated
from tests.conftest import TINY
from tests.outputs_support import read_json

pytestmark = pytest.mark.skipif(not os.environ.get("LABEL_STUDIO"), reason="set LABEL_STUDIO to its executable")

USER, PASSWORD = "user@example.com", "round-trip"
OFFLINE = {"COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false", "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}
LOCAL_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
REGION = ".lsf-outliner-item"


@pytest.fixture
def export(tiny_run, tmp_path):
    return lcl_torch.export(tiny_run, ["label_studio"], out=tmp_path / "out") / "export/label_studio"


@pytest.fixture
def server(export, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"BASE_DATA_DIR": tmp_path, "LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": export}
    environment = os.environ | {f"LABEL_STUDIO_{key}": str(value) for key, value in (settings | OFFLINE).items()}
    line = [os.environ["LABEL_STUDIO"], "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*line, "--username", USER, "--password", PASSWORD], env=environment) as process:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if process.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture
def tab(server):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu", *LOCAL_ONLY])
        tab = browser.new_page(base_url=server)
        tab.set_default_timeout(120_000)
        network = tab.context.new_cdp_session(tab)
        network.send("Network.enable")
        network.send("Network.setBlockedURLs", {"urls": ["*heidi-tips*"]})  # the server would fetch those from GitHub
        tab.goto("/user/login/")
        tab.fill("#email", USER)
        tab.fill("#password", PASSWORD)
        tab.press("#password", "Enter")
        tab.wait_for_url("/")
        yield tab


def annotate(tab, task, edit):
    tab.goto(f"/projects/1/data?task={task}")
    tab.wait_for_selector(REGION)
    tab.wait_for_function("document.querySelector('img[alt=image]')?.naturalWidth > 0")
    tab.wait_for_selector("canvas")
    edit()
    with tab.expect_response(lambda response: "/annotations" in response.url and response.request.method == "POST"):
        tab.get_by_label("Submit current annotation").click()


def drag(tab, size, start, end):
    """In the image's pixels."""
    tab.locator("canvas").last.hover()  # waits for the layout to settle
    frame = tab.locator("canvas").first.bounding_box()
    start, end = np.divide([start, end], size) * [frame["width"], frame["height"]] + [frame["x"], frame["y"]]
    tab.mouse.move(*start)
    tab.mouse.down()
    for point in np.linspace(start, end, 4)[1:]:
        tab.mouse.move(*point)
        tab.wait_for_timeout(150)  # the editor skips moves that follow each other closely
    tab.mouse.up()


def test_boxes_that_are_corrected_in_label_studio_are_learned_from(tab, export, tiny_run, demo, tmp_path):
    def post(path, **content):
        assert tab.request.post(f"/api/{path}", **content).ok

    post("projects/", data={"title": "trial", "label_config": (export / "labeling_config.xml").read_text()})
    post("storages/localfiles/", data={"project": 1, "title": "images", "path": str(export / "images")})
    upload = {"name": "tasks.json", "mimeType": "application/json", "buffer": (export / "tasks.json").read_bytes()}
    post("projects/1/import", multipart={"tasks.json": upload})

    before = read_annotated(tiny_run / "boxes.json", demo).images
    single = [(task, image) for task, image in enumerate(before, 1) if len(image.boxes) == 1]
    tasks, (accepted, moved, added, emptied) = zip(
        *sorted(single, key=lambda own: -own[1].boxes[0].xyxy[0])[:4], strict=True
    )
    size, centre = (moved.width, moved.height), np.reshape(moved.boxes[0].xyxy, (2, 2)).mean(axis=0)
    step = np.array([-round(moved.boxes[0].xyxy[0] / 2), 0])  # the furthest right were chosen, so that there is room

    def move():
        tab.click(REGION)
        drag(tab, size, centre, centre + step)

    def add():
        tab.click(".lsf-label:has-text('star')")
        drag(tab, size, (25, 30), (65, 80))  # the editor hides a rim of the image

    def empty():
        tab.click(REGION)
        tab.keyboard.press("Backspace")

    for task, edit in zip(tasks, (lambda: None, move, add, empty), strict=True):
        annotate(tab, task, edit)
    (tmp_path / "downloads").mkdir()
    file = tmp_path / "downloads/project-1.json"
    file.write_bytes(tab.request.get("/api/projects/1/export?exportType=JSON&download_all_tasks=true").body())
    tab.close()

    run = lcl_torch.train(demo, out=tmp_path / "second", boxes=file, **TINY)
    drawn = {image["file_name"] for image in read_json(run / "boxes.json")["images"] if image.get("drawn")}
    assert step[0] < -4 and drawn == {image.name for image in (accepted, moved, added, emptied)}

    def rows(image):
        return [(box.label, *box.xyxy) for box in image.boxes]

    after = {image.name: np.array(sorted(rows(image))) for image in read_annotated(run / "boxes.json", demo).images}
    assert after[accepted.name] == pytest.approx(np.array(rows(accepted)), abs=0.02)
    assert after[moved.name] == pytest.approx(np.add(rows(moved), [0, *step, *step]), abs=1)
    assert after[added.name] == pytest.approx(np.array(sorted([*rows(added), (3, 25, 30, 65, 80)])), abs=1)
    assert after[emptied.name].size == 0
