import json
import os
import re
import shutil
import socket
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
import tiny_task
from running import folscope as command

import folscope
from folscope.report.live_site import LiveSite
from folscope.report.transcripts import transcript
from folscope.store.sweep_folder import SweepInfo


def get(url, path="/", host=None):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=120)
    connection.request("GET", urlsplit(url).path.removesuffix("/") + path, headers={"Host": host} if host else {})
    with connection.getresponse() as response:
        return response.status, response.read().decode(errors="replace")


def eventually(condition):
    end = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < end
        time.sleep(0.2)
    return result


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@pytest.fixture(scope="module")
def half_done(tmp_path_factory):
    return tiny_task.run(tmp_path_factory.mktemp("watch") / "half", {"train.stop_at": 6}).path


@pytest.fixture(scope="module")
def served(half_done, tmp_path_factory):
    folder = shutil.copytree(half_done, tmp_path_factory.mktemp("served") / "run")
    with folscope.watch(folder) as watcher:
        yield folder, watcher.url


def test_the_page_follows_a_run_and_leaves_its_folder_alone(served):
    folder, url = served

    def new_version(old):
        return eventually(lambda: (version := json.loads(get(url, "/state")[1])["version"]) != old and version)

    before = stamps(folder)
    first = new_version("none")
    page = get(url)[1]
    assert stamps(folder) == before
    assert "step 6 of 6" in page and "Does it solve new problems?" in page
    problems = re.findall(r'<div class="logic">(&lt;i&gt;[ \d]+)<b>', page)
    assert len(problems) == 4
    assert get(url, "/tables/scores.csv")[0] == 200

    tiny_task.run(folder)
    new_version(first)
    page = get(url)[1]
    assert "step 12 of 12" in page and "(step 12)" in page and "has reached step 6" not in page
    assert re.findall(r'<div class="logic">(&lt;i&gt;[ \d]+)<b>', page) == problems


def test_it_listens_on_loopback_at_low_priority_and_serves_only_the_page(served):
    folder, url = served
    server = next(child for child in psutil.Process().children() if str(folder) in child.cmdline())
    assert {one.laddr.ip for one in server.net_connections() if one.status == "LISTEN"} == {"127.0.0.1"}
    assert os.name != "posix" or server.nice() >= 10
    (folder.parent / "secret.csv").write_text("secret")
    for path in [
        "/../secret.csv",
        "/%2e%2e/secret.csv",
        "/figures/../../secret.csv",
        f"/{folder}/run.json",
        "/run.json",
    ]:
        assert get(url, path)[0] == 404, path
    for host in ["example.test", "localhost.example.test", "127.0.0.1.example.test:80", "localhost:80@example.test"]:
        assert [get(url, path, host)[0] for path in ("/", "/state")] == [403, 403], host
    assert get(url, host="localhost:9000")[0] == 200


def test_nothing_is_served_without_the_token_of_this_server(tmp_path):
    SweepInfo(arms={"main": ["runs/main-seed0"]}).save(tmp_path)
    with folscope.watch(tmp_path) as watcher, folscope.watch(tmp_path) as other:
        root, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/([0-9a-f]{32})/", watcher.url).groups()
        for wrong in ["", "/", f"/{token[:-1]}", f"/{token}0", "/%C3%A9", urlsplit(other.url).path]:
            for path in ["/", "/report.html", "/state", "/tables/scores.csv"]:
                status, text = get(root + wrong, path)
                assert status == 403 and token not in text, wrong + path
        assert [get(watcher.url, path)[0] for path in ("/", "/report.html", "/state")] == [200, 200, 200]
        assert not any(token in " ".join(child.cmdline()) for child in psutil.Process().children())


def test_a_sweep_is_drawn_only_on_request_and_once_for_each_change(half_done, tmp_path):
    shutil.copytree(half_done, tmp_path / "runs/main-seed0")
    SweepInfo(arms={"main": ["runs/main-seed0", "runs/main-seed1"]}).save(tmp_path)
    drawn = []

    def draw(_, out):
        drawn.append(out)
        if len(drawn) == 2:
            raise folscope.InputError("A file is <missing>.")
        (out / "report.html").write_text(f"<h1>drawing {len(drawn)}</h1></body>")

    def record_more(step):
        os.utime(tmp_path / "runs/main-seed0/records/train", ns=(step, step))

    site = LiveSite(tmp_path, draw, transcript)
    assert not drawn
    eventually(lambda: "drawing 1" in site.page())
    assert "1 of 2 runs have finished" in site.page() and "main-seed1: not yet training" in site.page()
    assert len(drawn) == 1
    record_more(7)
    eventually(lambda: "A file is &lt;missing&gt;." in site.page())
    assert "drawing 1" in site.page()
    record_more(8)
    eventually(lambda: "drawing 3" in site.page() and "missing" not in site.page())


def test_a_watched_run_has_the_same_records_and_ends_its_server(half_done, tmp_path, capsys):
    servers = []

    def find_server(*_):
        servers.extend(child for child in psutil.Process().children() if str(tmp_path) in child.cmdline())

    run = tiny_task.run(tmp_path, {"train.stop_at": 6}, watch=True, callback=find_server)
    assert re.search(r"Watch it live at http://127\.0\.0\.1:\d+/[0-9a-f]{32}/\n", capsys.readouterr().err)
    assert servers and not servers[0].is_running()
    assert run.curve("train/loss").values.equals(folscope.open_run(half_done).curve("train/loss").values)


def test_a_port_in_use_and_a_folder_that_is_no_run_are_refused(half_done, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"--port {port}: " in command("watch", half_done, "--port", port, code=2).err
        command("run", "smoke", "--out", tmp_path / "run", "--watch", "--port", port, code=2)
    assert not (tmp_path / "run").exists()
    (tmp_path / "notes.txt").touch()
    assert "not a run" in command("watch", tmp_path, code=2).err
