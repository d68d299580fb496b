"""The Python package and its process: Ctrl-C, exits, forks, downloads, and the `brinco` command."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import textwrap

import pytest
from conftest import TIMEOUT, Program
from mock_hub import NAME, MockHub

OPENING = """
import asyncio, logging, os, sys, threading, time
import brinco
model = sys.argv[1]
ENDLESS = {"ignore_eos": True, "speculation": False}

def say_when_running(engine):
    def watch():
        while engine.status().passes < 10:
            time.sleep(0.002)
        print("running", flush=True)
    threading.Thread(target=watch).start()
"""


@contextlib.contextmanager
def python(code, model, **variables):
    command = [sys.executable, "-c", OPENING + textwrap.dedent(code), model]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=os.environ | variables, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def ends_quietly(child):
    output, errors = child.communicate(timeout=TIMEOUT)
    assert (child.returncode, errors) == (0, "")
    return output


@pytest.mark.parametrize(
    "call",
    [
        "engine.generate('a', **ENDLESS)",
        "engine.batch(['a', 'b', 'c'], **ENDLESS)",
        "list(engine.stream('a', **ENDLESS))",
        "asyncio.run(engine.agenerate('a', **ENDLESS))",
    ],
)
def test_ctrl_c_stops_the_work_and_keeps_the_engine(roomy, call):
    code = f"""
        engine = brinco.Engine(model, threads=1)
        say_when_running(engine)
        try:
            {call}
        except KeyboardInterrupt as error:
            kept = error  # with its traceback, as a notebook does
        print(len(engine.generate("a", max_tokens=3, **ENDLESS).tokens))
        while engine.status().running:
            time.sleep(0.002)
    """
    with python(code, roomy) as child:
        assert child.stdout.readline() == "running\n"
        child.send_signal(signal.SIGINT)
        assert ends_quietly(child) == "3\n"


@pytest.mark.parametrize("call", ["brinco.Engine(model)", "brinco.plan(model)"])
def test_ctrl_c_stops_a_load_that_waits_for_the_hub(tmp_path, call):
    code = f"""
        try:
            {call}
        except KeyboardInterrupt:
            print("stopped")
    """
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(TIMEOUT)
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        with python(code, "org/model", HF_HUB_OFFLINE="0", HF_HUB_ETAG_TIMEOUT="3600", no_proxy="*", **hub) as child:
            connection, _ = silent.accept()
            child.send_signal(signal.SIGINT)
            assert ends_quietly(child) == "stopped\n"
        with connection:  # Nothing is left that holds it open.
            while select.select([connection], [], [], TIMEOUT)[0] and connection.recv(4096):
                pass
            assert connection.recv(1, socket.MSG_DONTWAIT) == b""


def test_a_download_is_reported_and_its_callback_may_end_it(tiny, tmp_path):
    code = """
        def stop(file, done, total):
            raise EOFError
        try:
            brinco.Engine(model, on_download=stop)
        except EOFError:
            print("ended")
        os.environ["HF_HUB_CACHE"] += "/again"
        brinco.Engine(model, threads=1, on_download=lambda file, done, total: done == total and print(file, total))
    """
    with contextlib.closing(MockHub()) as hub:
        hub.publish({file.name: file.read_bytes() for file in tiny.iterdir()})
        variables = {"HF_ENDPOINT": hub.endpoint, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        with python(code, NAME, **variables) as child:
            first, *files = ends_quietly(child).splitlines()
    assert first == "ended" and f"model.safetensors {(tiny / 'model.safetensors').stat().st_size}" in files


def test_an_exit_with_streams_open_is_clean(roomy):
    code = """
        engine = brinco.Engine(model, threads=2)
        unread = engine.stream("a", **ENDLESS)
        def short_ones():
            while True:
                engine.generate("a", max_tokens=2)
        for work in (
            short_ones,
            lambda: engine.generate("a", **ENDLESS),
            lambda: list(engine.stream("a", **ENDLESS)),
            lambda: asyncio.run(engine.agenerate("a", **ENDLESS)),
        ):
            threading.Thread(target=work, daemon=True).start()
        while engine.status().running < 4:
            time.sleep(0.002)
    """
    with python(code, roomy) as child:
        ends_quietly(child)


def test_a_forked_child_is_refused_and_can_load_its_own(tiny):
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        engine = brinco.Engine(model, threads=2)
        if os.fork() == 0:
            try:
                engine.generate("a")
            except brinco.Error as error:
                print(error)
            engine = brinco.Engine(model, threads=1)
        else:
            assert os.wait()[1] == 0
        print(len(engine.generate("a", max_tokens=3, **ENDLESS).tokens))
    """
    with python(code, tiny) as child:
        refusal, *counts = ends_quietly(child).splitlines()
    assert "fork" in refusal and counts == ["3", "3"]


class Module(Program):
    def command(self, *args):
        return [sys.executable, "-m", "brinco", *map(str, args)]


def test_the_command_is_the_program(brinco, tiny):
    module = Module(None)
    for args, status in [
        (["generate", "-m", tiny, "-n", 8, "-t", 1], 0),
        (["inspect", tiny / "none"], 1),
        (["generate", "--no-such-flag"], 2),
    ]:
        ours, theirs = (program.run(*args, stdin="The hare", status=status) for program in (module, brinco))
        assert ours.stdout == theirs.stdout and (status == 0 or ours.stderr == theirs.stderr)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_takes_signals_as_the_program_does(brinco, roomy, number):
    statuses = []
    for program in (Module(None), brinco):
        command = program.command("generate", "-m", roomy, "-p", "a", "--ignore-eos", "-t", 1)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
            child.stdout.read(1)
            child.send_signal(number)
            assert b"Traceback" not in child.communicate(timeout=TIMEOUT)[1]
        statuses.append(child.returncode)
    assert statuses[0] == statuses[1] != 0
