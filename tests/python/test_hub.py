"""The hub client against a mock hub, with huggingface_hub as the oracle for the cache."""

import json
import os
import random
import ssl
import subprocess
import threading
import time
from pathlib import Path

import filelock
import huggingface_hub
import pytest
from huggingface_hub import constants
from mock_hub import NAME, MockHub, etag

WEIGHTS = random.Random(0).randbytes(1_500_000)
TEXT = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b"{}",
    "tokenizer_config.json": b'{"eos_token": "x"}',
    "tokenizer.json": b'{"model": {}}',
    "added_tokens.json": b'{"y": 1}',
    "chat_template.jinja": b"",
    "additional_chat_templates/tool_use.jinja": b"tools",
}
NEEDED = TEXT | {"model.safetensors": WEIGHTS}
UNNEEDED = {
    name: name.encode()
    for name in ["README.md", "vocab.json", "merges.txt", "model.onnx", "pytorch_model.bin", "consolidated.safetensors"]
}
WEIGHTS_HASH = etag("model.safetensors", WEIGHTS)


@pytest.fixture
def hub(monkeypatch):
    # The oracle must talk to the mock, and to nothing else.
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    hub = MockHub()
    hub.publish(NEEDED | UNNEEDED)
    yield hub
    hub.close()


class Driver:
    """Runs the client in an environment of its own, which knows no hub but the mock."""

    def __init__(self, program, hub, home):
        self.program, self.home = program, home
        self.env = {"HOME": home, "HF_ENDPOINT": hub.endpoint}
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--org--model"
        self.blob = self.repo / "blobs" / WEIGHTS_HASH
        self.partial = self.blob.with_suffix(".incomplete")

    def start(self, mode="all", name=NAME, *more, **env):
        command, pipe = [self.program, mode, name, *more], subprocess.PIPE
        return subprocess.Popen(command, env=self.env | env, cwd=self.home, stdout=pipe, stderr=pipe, text=True)

    def finish(self, process):
        out, errors = process.communicate(timeout=120)
        assert (process.returncode, errors) == (0, "")
        *calls, folder = out.splitlines()
        self.progress = [(file, int(done), int(total)) for done, total, file in (c.split(" ", 2) for c in calls)]
        return Path(folder)

    def get(self, *arguments, **env):
        return self.finish(self.start(*arguments, **env))

    def error(self, *arguments, **env):
        process = self.start(*arguments, **env)
        _, errors = process.communicate(timeout=120)
        assert (process.returncode, errors.count("\n")) == (1, 1), errors
        return errors


@pytest.fixture
def driver(build_dir, hub, tmp_path):
    return Driver(build_dir.resolve() / "hub_driver", hub, tmp_path)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()}


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


def oracle_download(hub, cache, files):
    for file in files:
        huggingface_hub.hf_hub_download(NAME, file, cache_dir=cache, endpoint=hub.endpoint, token=False)


def weight_ranges(hub):
    return [request.range for request in hub.requests if request.server == "storage"]


@pytest.mark.parametrize("direct", [False, True])
def test_cache_is_laid_out_as_huggingface_hub_does_it(hub, driver, tmp_path, direct):
    def layout(cache):
        paths = [p for part in ["blobs", "refs", "snapshots"] for p in cache.glob(f"models--*/{part}/**/*")]
        found = {
            p.relative_to(cache): os.readlink(p) if p.is_symlink() else p.is_dir() or p.read_bytes() for p in paths
        }
        return found, {p.relative_to(cache) for p in cache.glob(".locks/*/*")}

    hub.direct = direct
    assert contents(driver.get()) == NEEDED
    assert hub.downloads() <= set(NEEDED)
    oracle_download(hub, tmp_path / "oracle", NEEDED)
    assert layout(driver.cache) == layout(tmp_path / "oracle")

    report = huggingface_hub.scan_cache_dir(driver.cache)
    assert not report.warnings
    assert [(repo.repo_id, list(repo.refs)) for repo in report.repos] == [(NAME, ["main"])]
    hub.requests.clear()
    oracle_download(hub, driver.cache, NEEDED)
    assert not hub.downloads()


def test_progress_rises_and_ends_once_at_the_total(driver):
    driver.get()
    calls = [(done, total) for file, done, total in driver.progress if file == "model.safetensors"]
    assert len(calls) > 2
    assert calls == sorted(calls)
    assert calls.index((len(WEIGHTS), len(WEIGHTS))) == len(calls) - 1


def test_complete_cache_needs_no_network(hub, driver):
    folder = driver.get()
    hub.requests.clear()
    assert driver.get() == driver.get("text") == driver.get("pull", HF_HUB_OFFLINE="1") == folder
    assert not hub.requests


def test_snapshot_of_huggingface_hub_needs_no_network(hub, driver):
    folder = huggingface_hub.snapshot_download(NAME, cache_dir=driver.cache, endpoint=hub.endpoint, token=False)
    hub.requests.clear()
    assert driver.get() == Path(folder)
    assert not hub.requests


def test_partial_snapshot_is_finished_at_its_own_commit(hub, driver):
    oracle_download(hub, driver.cache, without(NEEDED, "generation_config.json"))
    first = hub.main
    hub.publish(NEEDED | {"generation_config.json": b'{"newer": true}'})

    hub.intercept = lambda request: (503, {})
    assert contents(driver.get()) == without(NEEDED, "generation_config.json")

    hub.intercept = lambda request: None
    hub.requests.clear()
    folder = driver.get()
    assert (folder.name, contents(folder), hub.downloads()) == (first, NEEDED, {"generation_config.json"})


def test_weights_come_only_when_needed(hub, driver):
    assert contents(driver.get("text")) == TEXT
    assert "HF_HUB_OFFLINE is set, and the cache lacks safetensors weights" in driver.error(HF_HUB_OFFLINE="TRUE")
    hub.requests.clear()
    assert contents(driver.get()) == NEEDED
    assert hub.downloads() == {"model.safetensors"}


def test_a_commit_missing_from_the_hub_falls_back_to_main(hub, driver):
    forgotten = driver.get("text").name
    hub.publish(NEEDED)
    del hub.commits[forgotten]
    assert driver.get().name == hub.main


def test_shards_and_the_older_tokenizer_files(hub, driver):
    shards = {"part 1#.safetensors": b"one", "part-2.safetensors": b"two"}
    index = json.dumps({"weight_map": dict(zip("ab", shards, strict=True))}).encode()
    files = {"config.json": b"{}", "vocab.json": b"[]", "merges.txt": b"a b", "model.safetensors.index.json": index}
    hub.publish(UNNEEDED | files | shards)
    folder = driver.get()
    assert contents(folder) == files | shards
    (folder / "part-2.safetensors").resolve().unlink()
    assert "lacks part-2.safetensors" in driver.error(HF_HUB_OFFLINE="1")
    assert contents(driver.get()) == files | shards


@pytest.mark.parametrize("name", ["tokenizer.model", "spiece.model"])
def test_model_file_is_fetched_only_without_another_tokenizer(hub, driver, name):
    hub.publish(NEEDED | {name: b"pieces"})
    assert contents(driver.get()) == NEEDED
    files = without(NEEDED, "tokenizer.json") | {name: b"pieces"}
    hub.publish(files)
    assert contents(driver.get("pull", NAME)) == files


def test_only_a_finished_pull_moves_to_a_newer_revision(hub, driver):
    old = driver.get()
    newer = NEEDED | {"model.safetensors": WEIGHTS[::-1]}
    hub.publish(newer)
    assert "stopped by the callback" in driver.error("pull", NAME, "1000")
    assert driver.get() == old
    hub.requests.clear()
    new = driver.get("pull")
    assert (new.name, contents(new), hub.downloads()) == (hub.main, newer, {"model.safetensors"})
    assert driver.get() == new
    assert contents(old) == NEEDED


def test_pull_repairs_a_damaged_file(driver):
    driver.get()
    driver.blob.write_bytes(WEIGHTS[::-1])
    assert contents(driver.get("pull")) == NEEDED


def test_interrupted_download_resumes_in_the_next_process(hub, driver):
    assert "stopped by the callback" in driver.error("all", NAME, "1000")
    kept = driver.partial.stat().st_size
    assert 1000 <= kept < len(WEIGHTS)
    assert not driver.blob.exists()
    assert contents(driver.get()) == NEEDED
    assert weight_ranges(hub) == [None, f"bytes={kept}-"]
    assert not driver.partial.exists()


@pytest.mark.parametrize(
    ("left", "ranges"),
    [(WEIGHTS, []), (b"wrong", ["bytes=5-", None]), (WEIGHTS + b"more", [None])],
    ids=["whole", "wrong", "too long"],
)
def test_partial_downloads_of_earlier_runs_are_verified(hub, driver, left, ranges):
    driver.partial.parent.mkdir(parents=True)
    driver.partial.write_bytes(left)
    assert contents(driver.get()) == NEEDED
    assert weight_ranges(hub) == ranges


@pytest.mark.parametrize("ranges", [True, False])
def test_broken_transfers_are_retried(hub, driver, ranges):
    hub.ranges = ranges
    hub.cuts = [1000 * n for n in range(1, 10)]
    assert contents(driver.get()) == NEEDED
    assert weight_ranges(hub)[:3] == [None, "bytes=1000-", "bytes=3000-" if ranges else "bytes=2000-"]


def test_retries_end_when_they_make_no_progress(hub, driver):
    hub.ranges = False
    hub.cuts = [1000] * 100
    assert "model.safetensors: the download stopped at 1000 of 1500000 bytes" in driver.error()


def test_busy_hub_is_asked_again(hub, driver):
    faults = {"HEAD": [(429, {})], "GET": [(503, {}, b"busy")]}
    hub.intercept = lambda request: faults[request.method] and faults[request.method].pop()
    assert contents(driver.get()) == NEEDED
    assert faults == {"HEAD": [], "GET": []}


@pytest.mark.parametrize(
    ("method", "status", "headers"),
    [
        ("HEAD", 429, {"Retry-After": 1}),
        ("GET", 503, {"Retry-After": 1}),
        ("GET", 429, {"RateLimit": '"resolvers"; r=0;t=1', "Retry-After": 0}),
    ],
)
def test_a_pause_that_the_hub_asks_for_is_kept(hub, driver, method, status, headers):
    refused = []

    def limit(request):
        if request.method != method or (refused and time.monotonic() > refused[0] + 1.5):
            return None
        refused.append(time.monotonic())
        return status, headers

    hub.intercept = limit
    assert contents(driver.get()) == NEEDED
    assert len(refused) == 1


def test_a_very_long_pause_is_reported(hub, driver):
    hub.intercept = lambda request: (429, {"Retry-After": 86400})
    assert driver.error().endswith("HTTP 429); try again in 86400 seconds\n")
    assert len(hub.requests) == 1


def test_a_public_model_needs_no_valid_token(hub, driver):
    hub.intercept = lambda request: request.token and (401, {"X-Error-Message": "OAuth token has expired"})
    assert contents(driver.get(HF_TOKEN="expired")) == NEEDED
    assert sum(request.token is not None for request in hub.requests) == 1
    assert "token has expired; check HF_TOKEN" in driver.error("all", "org/private", HF_TOKEN="expired")


@pytest.mark.parametrize("value", ["1", "True", "0"])
def test_implicit_tokens_can_be_disabled(hub, driver, value):
    env = {"HF_TOKEN": "secret", "HF_HUB_DISABLE_IMPLICIT_TOKEN": value}
    driver.get("text", **env)
    disabled = constants._is_true(value)
    assert {request.token for request in hub.requests} == {None if disabled else "Bearer secret"}
    assert ("HF_HUB_DISABLE_IMPLICIT_TOKEN" in driver.error("all", "org/private", **env)) == disabled


def test_an_unresponsive_hub_times_out(hub, driver):
    released = threading.Event()
    hub.intercept = lambda request: released.wait() and None
    try:
        assert "org/model: cannot reach the hub" in driver.error(HF_HUB_ETAG_TIMEOUT="1")
    finally:
        released.set()


@pytest.mark.parametrize("file", ["tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize(("extra", "reason"), [(b"", "does not have the hash"), (b"+", "is longer than")])
def test_wrong_bytes_never_enter_the_cache(hub, driver, file, extra, reason):
    hub.substitutes[file] = NEEDED[file][::-1] + extra
    assert f"{file}: the download {reason}" in driver.error()
    assert not list(driver.repo.glob(f"blobs/{etag(file, NEEDED[file])}*"))
    assert not (driver.repo / "refs/main").exists()


def test_waits_for_the_lock_of_huggingface_hub(hub, driver):
    driver.get("text")
    with filelock.FileLock(driver.cache / ".locks/models--org--model" / f"{WEIGHTS_HASH}.lock"):
        process = driver.start()
        for _ in range(2):
            assert process.stdout.readline() == "0 1500000 model.safetensors\n"
        driver.blob.write_bytes(WEIGHTS)
    assert contents(driver.finish(process)) == NEEDED
    assert "model.safetensors" not in hub.downloads()


def test_processes_share_one_download(hub, driver):
    for process in [driver.start() for _ in range(4)]:
        assert contents(driver.finish(process)) == NEEDED
    assert weight_ranges(hub) == [None]


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"XDG_CACHE_HOME": "x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "h", "HF_HUB_CACHE": "c"}, "c"),
    ],
)
def test_cache_folder_follows_the_environment(hub, driver, tmp_path, env, cache):
    folder = tmp_path / driver.get("text", HF_ENDPOINT=hub.endpoint + "/", **env)
    assert folder == tmp_path / cache / "models--org--model/snapshots" / hub.main
    assert contents(folder) == TEXT


@pytest.mark.parametrize("storage", ["another port", "another host"])
def test_token_goes_to_the_hub_alone(hub, driver, storage):
    if storage == "another host":
        hub.storage = hub.endpoint.replace("127.0.0.1", "localhost")
        hub.direct = True
        first = [(302, {"Location": f"{hub.storage}/stored/{hub.main}/model.safetensors"})]
        hub.intercept = lambda request: request[1:3] == ("GET", "model.safetensors") and first and first.pop()
    assert contents(driver.get(HF_TOKEN="secret")) == NEEDED
    *at_hub, at_storage = hub.requests
    assert {request.token for request in at_hub} == {"Bearer secret"}
    assert (at_storage.file, at_storage.token) == ("model.safetensors", None)


def test_token_file(hub, driver, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsaved\r\n")
    driver.get("text", HF_HOME=tmp_path)
    assert {request.token for request in hub.requests} == {"Bearer saved"}
    driver.get("pull", HF_HOME=tmp_path, HF_TOKEN="given")
    assert hub.requests[-1].token is None  # the storage
    assert hub.requests[-2].token == "Bearer given"
    assert driver.error("pull", HF_TOKEN="a\r\nX: b") == "HF_TOKEN: an access token is one word of printable ASCII\n"


def test_https(hub, driver, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "-x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=mock"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", *options.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    driver.env |= {"HF_ENDPOINT": hub.serve("hub", tls), "HF_TOKEN": "secret"}

    assert "certificate" in driver.error()
    assert not hub.requests
    assert contents(driver.get("text", CURL_CA_BUNDLE=certificate)) == TEXT
    assert contents(driver.get(SSL_CERT_FILE=certificate)) == NEEDED
    assert (hub.requests[-1].server, hub.requests[-1].token) == ("storage", None)

    hub.intercept = lambda request: (307, {"Location": hub.endpoint})
    assert "refusing a redirect from https" in driver.error("pull", SSL_CERT_FILE=certificate)


def test_renamed_model_is_followed(driver):
    assert contents(driver.get("all", "old/name")) == NEEDED


@pytest.mark.parametrize(
    ("header", "value"),
    [("X-Repo-Commit", "../../escape"), ("X-Repo-Commit", None), ("ETag", '"../../escape"'), ("ETag", None)],
)
def test_headers_are_not_trusted_as_paths(hub, driver, tmp_path, header, value):
    hub.direct, hub.headers = True, {header: value}
    assert f"no valid {header}" in driver.error()
    assert not list(tmp_path.iterdir())


def test_index_is_not_trusted_as_paths(hub, driver):
    hub.publish(TEXT | {"model.safetensors.index.json": b'{"weight_map": {"w": "../escape.safetensors"}}'})
    assert "not the name of a file in the same folder" in driver.error()
    assert not any("escape" in request.file for request in hub.requests)


@pytest.mark.parametrize(
    ("answer", "token", "reason"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), "", "gated; ask for access on its page at the hub, then set HF_TOKEN"),
        ((403, {"X-Error-Code": "GatedRepo"}), "secret", "with the account that your token belongs to"),
        ((401, {}), "", "no such folder, and no such model"),
        ((404, {"X-Error-Code": "RepoNotFound"}), "secret", "no such folder, and no such model"),
        ((401, {"X-Error-Message": "Invalid credentials"}), "secret", "HTTP 401, Invalid credentials; check HF_TOKEN"),
        ((500, {}), "", "cannot reach the hub"),
        ((307, {"Location": "/again/and/again"}), "", "too many redirects"),
    ],
)
def test_refusals(hub, driver, tmp_path, answer, token, reason):
    hub.intercept = lambda request: answer
    error = driver.error(HF_TOKEN=token)
    assert error.startswith("org/model: ")
    assert reason in error
    assert "secret" not in error
    assert not list(tmp_path.iterdir())


def test_redirect_cannot_read_local_files(hub, driver, tmp_path):
    (tmp_path / "local").write_bytes(TEXT["config.json"])
    hub.intercept = lambda request: request.method == "GET" and (302, {"Location": (tmp_path / "local").as_uri()})
    assert "not a valid http or https URL" in driver.error()


@pytest.mark.parametrize(
    ("missing", "reason"),
    [
        (["config.json"], "has no config.json"),
        (["tokenizer.json", "merges.txt"], "lacks tokenizer.json"),
        (["model.safetensors"], "lacks safetensors weights"),
    ],
)
def test_model_without_a_needed_file(hub, driver, missing, reason):
    hub.publish(without(NEEDED | UNNEEDED, *missing))
    assert reason in driver.error()
    assert not weight_ranges(hub)


def test_names_that_need_no_hub(hub, driver, tmp_path):
    assert "HF_HUB_OFFLINE is set" in driver.error(HF_HUB_OFFLINE="1")
    for name in ["model", "./org/model", "a/b/c", "../model", "org/..", "/model", "org/a b", "a--b/c", "org/a\nb"]:
        assert "no such folder, and not a hub name" in driver.error("all", name)
    for name in ["small.gguf", "models/small.gguf"]:
        assert f"{name}: no such file" in driver.error("all", name)
    (tmp_path / NAME).mkdir(parents=True)
    (tmp_path / "org/file").touch()
    assert "this is a file" in driver.error("all", "org/file")
    assert driver.get() == driver.get("pull") == Path(NAME)
    assert not hub.requests
