"""The page, in a real browser."""

import contextlib
import functools
import html
import http.server
import json
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from tpulint.cli import main

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs chromium on the PATH")

MARKUP = "<img src=x onerror=alert(1)>"
COMMENT = f"# </td></style><script>document.title = 'ran'</script>{MARKUP} &amp;"
MODEL = f"""import jax

def step(x, w, v):
    with jax.named_scope("{MARKUP}"):
        square = x @ w  {COMMENT}
    return square, v @ w

def tpulint_targets():
    big, row = (jax.ShapeDtypeStruct((rows, 8192), "bfloat16") for rows in (8192, 8))
    return {{"</title>{MARKUP}": (step, (big, big, row))}}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / f'"{MARKUP}.py').write_text(MODEL)
    with contextlib.chdir(folder):
        options = ["--tpu", "v5e,v6e", "--html", "page.html", "--output-format", "json", "-o", "profile.json"]
        assert main(["profile", f'"{MARKUP}.py', *options]) == 0
    # The page's security policy would hide a failure to escape, so one copy goes without.
    unguarded, policies = re.subn("<meta http-equiv[^>]*>", "", (folder / "page.html").read_text())
    assert policies == 1
    (folder / "unguarded.html").write_text(unguarded)
    shutil.copy(Path(__file__).with_name("probe.html"), folder)
    return folder


@pytest.fixture(scope="module")
def facts(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-proxy-server --dump-dom"
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        address = f"http://127.0.0.1:{server.server_port}/probe.html"
        command = [BROWSER, *flags.split(), *offline, f"--user-data-dir={folder / 'browser'}", address]
        try:
            run = subprocess.run(command, capture_output=True, text=True, timeout=120)
        finally:
            server.shutdown()
    found = re.search(r'(?s)<pre id="facts">(\{.*?)</pre>', run.stdout)
    assert found, run.stderr
    return json.loads(html.unescape(found[1]))


def test_the_users_text_stays_text_and_nothing_is_fetched(facts):
    assert (facts["active"], facts["requests"]) == (0, [])
    assert facts["title"] == f'tpulint profile: "{MARKUP}.py'
    assert COMMENT in facts["text"]
    assert f"</title>{MARKUP}" in facts["text"]
    assert f"\n{MARKUP}\t" in facts["text"]


def test_the_roofline_puts_each_matmul_on_its_side_of_the_ridge_and_links_to_its_line(facts):
    dots = {dot["code"].split("#")[0].strip(): dot for dot in facts["dots"]}
    square, row = dots["square = x @ w"], dots["return square, v @ w"]
    assert (square["isPastRidge"], "MXU-bound" in square["hint"]) == (True, True)
    assert (row["isPastRidge"], "memory-bound" in row["hint"]) == (False, True)
    assert facts["deadLinks"] == []


def test_the_memory_plot_reaches_the_peak(facts, folder):
    peak = json.loads((folder / "profile.json").read_text())["targets"][0]["peak_bytes"]
    assert facts["tallestBar"].startswith(f"{peak / 2**20:.0f} MiB at ")


def test_a_tab_shows_another_chip(facts):
    assert facts["ridges"] == ["ridge 240", "ridge 561"]


def test_the_page_fits_its_window_in_either_theme(facts):
    assert (facts["clipped"], facts["overflow"]) == ([], [0, 0])
    assert facts["light"][0] < 64 and facts["light"][1] > 192
    assert facts["dark"][0] > 192 and facts["dark"][1] < 64
