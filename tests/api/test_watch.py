import html
import json
import os
import re
import shlex
import shutil
import socket
import threading
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import tiny_task
from running import folscope as command

import folscope
from folscope.api import trying, watching
from folscope.report.live_site import LiveSite
from folscope.store.run_folder import RunFolder
from folscope.store.sweep_folder import SweepInfo


def get(url, path="/", host=None, body=None):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=120)
    target = urlsplit(url).path.removesuffix("/") + path
    connection.request("GET" if body is None else "POST", target, body, {"Host": host} if host else {})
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

    def status_with(words):
        status = eventually(lambda: words in (status := json.loads(get(url, "/state")[1])["status"]) and status)
        return status, [row[2] for row in json.loads(re.search("<script[^>]*>(.*)</script>", status)[1])]

    before = stamps(folder)
    first = new_version("none")
    _, problems = status_with("step 6 of 6")
    assert stamps(folder) == before and len(problems) == 4
    assert "Does it solve new problems?" in get(url, "/drawn.html")[1]
    assert get(url, "/tables/scores.csv")[0] == 200

    tiny_task.run(folder)
    new_version(first)
    status, later_problems = status_with("step 12 of 12")
    assert "(step 12)" in status and later_problems == problems
    assert "has reached step 6" not in get(url, "/drawn.html")[1]


def test_a_question_is_taken_only_with_the_token_within_its_size_and_for_a_snapshot(served):
    _, url = served
    eventually(lambda: json.loads(get(url, "/state")[1])["trial"]["snapshots"])
    question = {"run": "run", "command": "ask", "text": "<i> 1 2", "step": None}
    assert get(url[:-33], "/try", body=json.dumps(question))[0] == 403
    assert get(url, "/try", "example.test", json.dumps(question))[0] == 403
    assert [get(url, "/try", body=body)[0] for body in ("[]", "{", " " * 10_000)] == [400, 400, 413]
    for change, cause in [
        ({"text": "1" * 1001}, "1 to 1,000 characters"),
        ({"text": " "}, "1 to 1,000 characters"),
        ({"command": "run"}, "Give prove or ask"),
        ({"run": ".."}, "no such snapshot"),
        ({"step": 5}, "no such snapshot"),
    ]:
        assert cause in json.loads(get(url, "/try", body=json.dumps(question | change))[1])["error"]


def test_a_question_that_takes_too_long_is_ended_and_the_next_is_answered():
    worker = watching._Worker(time.sleep, seconds=0.1)
    with pytest.raises(folscope.InputError, match=r"no answer in 0\.1 seconds"):
        worker(600)
    assert not worker._process.is_alive()
    worker._seconds = None
    assert worker(0) is None
    worker.stop()


def test_a_page_answers_as_prove_does_and_a_saved_one_gives_the_command(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "store/format-3.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    (example,) = trying.examples_for(RunFolder(Path("prove"))).values()
    shown = trying.answer(Path("prove"), "prove", example, None)
    page = folscope.open_run("prove").report().read_text("utf-8")
    words = shlex.split(html.unescape(re.search('class="logic sample command">folscope (.+?)<', page)[1]))
    assert command(*words, code=1).out.strip() == "".join(shown.answer)
    assert shown.is_right is False and "wrong step" in shown.answer[1]


def test_it_listens_on_loopback_draws_at_low_priority_and_serves_only_the_page(served):
    folder, url = served
    server = next(child for child in psutil.Process().children() if str(folder) in child.cmdline())
    assert {one.laddr.ip for one in server.net_connections() if one.status == "LISTEN"} == {"127.0.0.1"}
    eventually(lambda: json.loads(get(url, "/state")[1])["version"] != "none")
    assert server.nice() == psutil.Process().nice()
    assert os.name != "posix" or max(child.nice() for child in server.children()) >= 10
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
    drawn, may_finish = [], threading.Event()

    def draw(folder):
        drawn.append(folder)
        may_finish.wait()
        if len(drawn) == 2:
            raise folscope.InputError("A file is <missing>.")
        return {"drawn.html": len(drawn)}

    def record_more(step):
        os.utime(tmp_path / "runs/main-seed0/records/train", ns=(step, step))

    site = LiveSite(tmp_path, watching._status, draw, None)
    assert not drawn
    eventually(lambda: "1 of 2 runs have finished" in site.page() and drawn)  # while the drawing is held up
    assert "main-seed1: not yet training" in site.page() and site.state()["version"] == "none"
    may_finish.set()
    eventually(lambda: site.state()["version"] != "none")
    assert len(drawn) == 1
    record_more(7)
    eventually(lambda: "A file is &lt;missing&gt;." in site.page())
    assert site.download("drawn.html") == 1
    record_more(8)
    eventually(lambda: "missing" not in site.state()["status"] and site.download("drawn.html") == 3)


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
        assert "Add --watch" in command("run", "smoke", "--out", tmp_path / "run", "--port", port, code=2).err
    assert not (tmp_path / "run").exists()
    (tmp_path / "notes.txt").touch()
    assert "not a run" in command("watch", tmp_path, code=2).err
