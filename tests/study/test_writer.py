import json
import select
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from running import folscope, sets

from folscope.errors import InputError
from folscope.store.corpus_folder import Corpus
from folscope.study.corpus.stored import batches
from folscope.study.writer.endpoint import api_key_for


def good(number):
    return f"∀x (Zorb{number}(x) → Glows(x)), Zorb{number}(ann) ⊨ Glows(ann)"


class Endpoint(BaseHTTPRequestHandler):
    """Answers from the server's script: a status, an error, None to hang, or a reply with its finish reason."""

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.headers.append(str(self.headers))
        self.server.prompts.append(self.server.requests[-1]["messages"][0]["content"])
        answer = self.server.script.pop(0) if self.server.script else ("I like logic.", "stop")
        if answer is None:
            return time.sleep(1.5)
        if isinstance(answer, dict):
            return self.reply(answer["status"], {"error": answer})
        status, (text, reason) = (
            (answer, (self.headers["Authorization"], "")) if isinstance(answer, int) else (200, answer)
        )
        return self.reply(status, {"choices": [{"message": {"content": text}, "finish_reason": reason}]})

    def reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            "retry-after-ms": 1,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-secret")
    own = ThreadingHTTPServer(("127.0.0.1", 0), Endpoint)
    own.script, own.prompts, own.requests, own.headers = [], [], [], []
    threading.Thread(target=own.serve_forever, daemon=True).start()
    base = ["write", "--url", f"http://127.0.0.1:{own.server_port}/v1", "--model", "m", "--out", tmp_path / "written"]
    own.write = lambda *more, code=0: folscope(*base, "--concurrency", 1, "--timeout", 1, *more, code=code)
    own.kept = lambda: [
        json.loads(line)["text"] for line in (tmp_path / "written/statements.jsonl").read_text("utf-8").splitlines()
    ]
    yield own
    own.shutdown()


def test_only_proved_new_instances_are_kept_and_each_loss_has_its_cause(server):
    lines = [
        "Here you are:",
        f"1. {good(1)}",
        f"- `{good(1)}`",
        "A(x) ∧ B(x) ⊨ A(x)",
        "A(a) → B(a), A(b) ⊨ B(a)",
        good(2),
    ]
    server.script = [("\n".join(lines), "stop")]
    summary = server.write("--rule", "MP", "--count", 2).out
    assert server.kept() == [good(1), good(2)] and len(server.prompts) == 1
    assert all(f"1 {cause}" in summary for cause in ("malformed", "not new", "not an instance", "invalid"))


def test_failures_lose_nothing_that_was_kept(server, tmp_path):
    server.script = [
        (good(1), "stop"),
        429,
        None,
        (f"{good(2)}\n{good(3)}", "length"),
        (None, "stop"),
        (good(4), "stop"),
        401,
    ]
    refusal = server.write("--rule", "MP", "--key-env", "OPENAI_API_KEY", "--retries", 0, code=2).err
    assert server.kept() == [good(1), good(2), good(4)] and "401" in refusal
    with (tmp_path / "written/log.jsonl").open("a") as log:
        log.write('{"topic": "MP", "rep')
    server.script = [429, 429, (good(5), "stop")]
    summary = server.write("--rule", "MP", "--budget", 6).out
    assert server.kept() == [good(1), good(2), good(4), good(5)]
    assert all(cause in summary for cause in ("1 HTTP 429", "1 timed out", "1 cut off", "1 empty reply"))
    assert "made-up-secret" not in refusal + "".join(
        path.read_text("utf-8") for path in (tmp_path / "written").iterdir()
    )


def test_a_yield_of_nothing_ends_within_the_budget(server):
    assert "Kept 0 from 9 requests" in server.write("--budget", 9, "--concurrency", 4, code=1).out
    assert len(server.prompts) == 9


def test_prompts_carry_examples_from_folio_and_logicbench(server, data):
    server.write("--rule", "MT", "--budget", 1, "--folio", data / "folio", "--logicbench", data / "logicbench", code=1)
    assert "(p → q) ∧ ¬q ⊨ ¬p" in server.prompts[0]
    assert len(server.prompts[0].split("wording:\n")[1].split("\n\n")[0].splitlines()) == 4


def test_what_is_written_goes_into_a_corpus(server, tmp_path):
    server.script = [(f"{good(1)}\nP0(c0) → P1(c0), P0(c0) ⊨ P1(c0)", "stop"), ("Zorbs(x)\nBird(x)\nsee above", "stop")]
    server.write("--rule", "MP", "--count", 2)
    server.write("--predicates", "--count", 1)
    assert (tmp_path / "written/predicates.txt").read_text() == "Zorbs(x)\n"
    folscope("corpus", "build", "smoke", "--out", tmp_path / "corpus", *sets(corpus__written=tmp_path / "written"))
    texts = [text for table in batches(Corpus(tmp_path / "corpus")) for text in table["text"].to_pylist()]
    assert [texts.count(text) for text in server.kept()] == [1, 1]


def test_a_reasoning_model_gets_the_limit_under_the_name_that_it_asks_for(server):
    message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    server.script = [{"status": 400, "message": message, "param": "max_tokens"}, (good(1), "stop"), (good(2), "stop")]
    assert "from 2 requests" in server.write("--rule", "MP", "--count", 2, "--max-tokens", 77).out
    limits = [{key: request[key] for key in request if "tokens" in key} for request in server.requests]
    assert limits == [{"max_tokens": 77}, {"max_completion_tokens": 77}, {"max_completion_tokens": 77}]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ({"status": 429, "code": "insufficient_quota"}, "no quota"),
        ({"status": 400, "param": "temperature"}, "--temperature"),
    ],
)
def test_a_refusal_that_would_repeat_ends_it_at_once_with_its_cause(server, error, cause):
    server.script = [error] * 9
    assert cause in server.write("--rule", "MP", code=2).err and len(server.requests) == 1


def test_with_words_the_statements_are_built_from_a_list(server):
    server.script = [
        ("Here are some:\n1. **Tall**: of great height\n2. is green\nleafy, old, and not small, sha", "length")
    ]
    server.write("--words", "--rule", "MP", "--count", 2, "--budget", 1)
    assert [[word in text for word in ("Tall", "Green", "Leafy", "Old")] for text in server.kept()] == [
        [True, True, False, False],
        [False, False, True, True],
    ]


def test_another_server_gets_a_key_only_if_its_variable_is_named(server, monkeypatch):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "made-up-secret-too")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer made-up-secret\napi-key: made-up-secret")
    monkeypatch.setenv("OPENAI_ORG_ID", "made-up-secret-organisation")
    monkeypatch.setenv("OWN_KEY", "for-this-server\n")
    server.script = [401, (good(1), "stop")]
    assert "--key-env" in server.write("--rule", "MP", code=2).err
    server.write("--rule", "MP", "--count", 1, "--key-env", "OWN_KEY")
    assert "made-up-secret" not in "".join(server.headers) and "Bearer for-this-server" in server.headers[1]


def test_a_key_for_this_machine_goes_through_no_proxy(server, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        server.script = [(good(1), "stop")]
        server.write("--rule", "MP", "--count", 1, "--retries", 0, "--key-env", "OPENAI_API_KEY")
        assert select.select([proxy], [], [], 0)[0] == []


@pytest.mark.parametrize(
    ("url", "variable", "key"),
    [
        ("https://api.openai.com/v1", None, "made-up"),
        ("https://eu.api.openai.com/v1", None, "made-up"),
        ("http://api.openai.com/v1", None, None),
        ("https://api.openai.com.example/v1", None, None),
        ("https://host.example/api.openai.com/", None, None),
        ("https://host.example/v1", "OPENAI_API_KEY", "made-up"),
        ("http://localhost:8000/v1", "OPENAI_API_KEY", "made-up"),
        ("http://[::1]:8000/v1", "OPENAI_API_KEY", "made-up"),
    ],
)
def test_which_address_gets_the_key(monkeypatch, url, variable, key):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    assert api_key_for(url, variable) == key


@pytest.mark.parametrize(
    ("url", "variable", "cause"),
    [
        ("http://host.example/v1", "OPENAI_API_KEY", "unencrypted"),
        ("http://localhost.example/v1", "OPENAI_API_KEY", "unencrypted"),
        ("http://me:made-up@host.example/v1", None, "password"),
        ("https://host.example/v1", "made-up", "not set"),
    ],
)
def test_a_key_that_cannot_be_sent_safely_is_refused_and_not_shown(monkeypatch, url, variable, cause):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    with pytest.raises(InputError, match=cause) as refusal:
        api_key_for(url, variable)
    assert "made-up" not in str(refusal.value)


def test_an_outage_ends_it_early_and_spends_none_of_the_budget(server):
    options = ["--rule", "MP", "--budget", 2, "--retries", 0]
    server.script = [503] * 99
    assert "HTTP 503" in server.write(*options, code=2).err and len(server.requests) == 5
    server.script = [503, (good(1), "stop"), (good(2), "stop")]
    assert "Kept 2 from 2 requests" in server.write(*options).out


@pytest.mark.parametrize("reply", [(None, "length"), ("", "stop"), (f"<think>\n{good(1)}\nor else", "length")])
def test_a_model_that_only_thinks_is_stopped_early(server, reply):
    server.script = [reply] * 99
    assert "--max-tokens" in server.write("--rule", "MP", code=2).err
    assert len(server.requests) == 5 and not server.kept()


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_what_a_model_thinks_is_no_answer(server, opening):
    server.script = [(f"{opening}Perhaps\n{good(1)}\n</think>{good(2)}", "stop")]
    assert "lost nothing" in server.write("--rule", "MP", "--budget", 1).out and server.kept() == [good(2)]
