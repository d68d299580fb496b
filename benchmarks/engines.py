"""Runs one greedy request on each kind of engine. Times are the engine's own, without loading or HTTP."""

import functools
import hashlib
import http.client
import importlib
import json
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from results import BenchmarkError, Reply, Setting, Workload

LOOPBACK = "127.0.0.1"
START_SECONDS = 300
REQUEST_SECONDS = 1800


class Engine(Protocol):
    def generate(self, prompt: list[int], max_tokens: int) -> Reply: ...


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def last_lines(text: str, count: int = 3) -> str:
    return " | ".join(text.strip().splitlines()[-count:])


def call(command: Sequence[str | Path], text: str = "") -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if done.returncode != 0:
        raise BenchmarkError(f"{command[0]} ended with status {done.returncode}: {last_lines(done.stderr)}")
    return done


def program_version(program: Path) -> str:
    done = call([program, "--version"])
    lines = (done.stdout + done.stderr).splitlines()
    return next((line for line in lines if line.startswith(("version", "brinco"))), " ".join(lines[:1]))


def arguments(setting: Setting, draft: str | Path) -> list[str]:
    return [word.replace("{draft}", str(draft)) for word in shlex.split(setting.flags)]


def tokenize(brinco: Path, model: str, prompts: Path) -> list[list[int]]:
    lines = call([brinco, "tokenize", "--json", "--model", model, "--prompts", prompts]).stdout.splitlines()
    return [json.loads(line)["tokens"] for line in lines]


class Brinco:
    """Starts a process for each request, because one process would guess from its earlier replies."""

    def __init__(self, program: Path, setting: Setting, workload: Workload) -> None:
        self.command = [str(program), "generate", "--json", "--prompts", "-", "--model", workload.model]
        self.command += ["--threads", str(workload.threads), "--temperature", "0", "--repetition-penalty", "1"]
        self.command += ["--quant", workload.format, *arguments(setting, workload.draft)]

    def generate(self, prompt: list[int], max_tokens: int) -> Reply:
        done = call([*self.command, "--max-tokens", str(max_tokens)], json.dumps({"prompt": prompt}))
        result = json.loads(done.stdout)
        tokens, stats = result["tokens"], result["stats"]
        return Reply(
            len(tokens), len(tokens) - 1, stats["first_token_seconds"], stats["decode_seconds"], digest(tokens)
        )


class Server:
    """A client of a server on this machine. generate() is for llama.cpp's and ik_llama.cpp's llama-server."""

    def __init__(self, name: str, port: int) -> None:
        self.name = name
        self.port = port

    def request(self, path: str, body: object = None) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=REQUEST_SECONDS)
        try:
            if body is None:
                connection.request("GET", path)
            else:
                connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def ready(self) -> bool:
        try:
            return self.request("/health")[0] == http.HTTPStatus.OK
        except ConnectionError:
            return False

    def generate(self, prompt: list[int], max_tokens: int) -> Reply:
        greedy = {"temperature": 0, "top_k": 1, "repeat_penalty": 1}
        body = {"prompt": prompt, "n_predict": max_tokens, "cache_prompt": False, **greedy}
        try:
            status, answer = self.request("/completion", body)
        except (OSError, http.client.HTTPException) as error:
            raise BenchmarkError(f"{self.name}: no answer ({error})") from error
        if status != http.HTTPStatus.OK:
            raise BenchmarkError(f"{self.name}: HTTP {status}: {last_lines(answer.decode(errors='replace'))}")
        result = json.loads(answer)
        timings = result["timings"]
        if timings["prompt_n"] != len(prompt):
            raise BenchmarkError(f"{self.name}: read {timings['prompt_n']} tokens of a prompt of {len(prompt)}")
        # Both count the first token in predicted_n and its time in prompt_ms. ik_llama.cpp returns no ids.
        tokens = timings["predicted_n"]
        seconds = timings["prompt_ms"] / 1000, timings["predicted_ms"] / 1000
        return Reply(tokens, tokens - 1, *seconds, digest(result["content"]))


def llama_server(program: Path, target: Path, threads: int, context: int, slots: int = 1) -> list[str]:
    """The command for `slots` requests at a time, each with this context."""
    command = [str(program), "-m", str(target), "-t", str(threads), "-tb", str(threads), "-c", str(context * slots)]
    return [*command, "-np", str(slots), "--cache-ram", "0", "--ctx-checkpoints", "0"]


def serve(
    program: Path, setting: Setting, target: Path, draft: Path, threads: int, context: int
) -> AbstractContextManager[Server]:
    command = [*llama_server(program, target, threads, context), *arguments(setting, draft)]
    return launch(f"{setting.engine} ({setting.name})", command)


@contextmanager
def launch(name: str, command: Sequence[str]) -> Iterator[Server]:
    """Starts a server on a free port, and waits until it is healthy."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    command = [*command, "--host", LOOPBACK, "--port", str(port)]
    server = Server(name, port)
    # ik_llama.cpp writes a log file where it runs.
    with tempfile.TemporaryDirectory() as folder, Path(folder, "output").open("w+", errors="replace") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not server.ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    text = log.read()
                    errors = "\n".join(line for line in text.splitlines() if line.lower().startswith("error"))
                    raise BenchmarkError(f"{server.name}: did not start: {last_lines(errors or text)}")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()
            process.wait()


def import_peer(name: str) -> Any:
    """Imports late, so that the other engines need no more than the standard library."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise BenchmarkError(f"cannot time {name}: {error}") from error


@functools.cache
def float32_model(name: str, kind: str) -> Any:
    return getattr(import_peer("transformers"), kind).from_pretrained(name, dtype=import_peer("torch").float32)


class TimingStreamer:
    """A transformers streamer. It is given the prompt or a decoder's start token, then the tokens of each pass."""

    def __init__(self) -> None:
        self.marks: list[tuple[float, int]] = []

    def put(self, tokens: Any) -> None:
        self.marks.append((time.perf_counter(), tokens.numel()))

    def end(self) -> None:
        """The last pass has already been marked."""


class Transformers:
    def __init__(self, setting: Setting, workload: Workload, kind: str = "AutoModelForCausalLM") -> None:
        self.torch = import_peer("torch")
        self.torch.set_num_threads(workload.threads)
        self.model = float32_model(workload.model, kind)
        self.assistant = float32_model(workload.draft, kind) if setting.speculative else None

    def generate(self, prompt: list[int], max_tokens: int) -> Reply:
        ids = self.torch.tensor([prompt])
        streamer = TimingStreamer()
        start = time.perf_counter()  # An encoder runs before the first call to the streamer.
        output = self.model.generate(
            ids,
            attention_mask=self.torch.ones_like(ids),
            max_new_tokens=max_tokens,
            do_sample=False,
            repetition_penalty=1.0,
            assistant_model=self.assistant,
            streamer=streamer,
        )
        (_, given), (first, first_count), (last, _) = streamer.marks[0], streamer.marks[1], streamer.marks[-1]
        tokens = output[0, given:].tolist()
        return Reply(len(tokens), len(tokens) - first_count, first - start, last - first, digest(tokens))
