"""A Ray cluster of two nodes with one CPU each, which listens on loopback and calls no other host.

Run as a program, it starts the nodes, prints a line about them, and stops them when its standard input ends.
"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import engines
import yaml
from results import BenchmarkError

DEPLOYMENT_DOC = Path(__file__).parents[1] / "docs" / "deployment.md"
TIMEOUT_SECONDS = 300


def documented_config() -> dict[str, Any]:
    """The config file in docs/deployment.md."""
    (text,) = re.findall(r"```yaml\n(.*?)```", DEPLOYMENT_DOC.read_text(), re.DOTALL)
    return dict(yaml.safe_load(text))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((engines.LOOPBACK, 0))
        return int(probe.getsockname()[1])


def private_environment(folder: Path) -> dict[str, str]:
    # With statistics off, Ray still asks the cloud's metadata service where it runs, unless it finds this file.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "BRINCO_API_KEY"))}
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    return inherited | {
        "HOME": str(folder),
        "XDG_CACHE_HOME": str(cache),
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",  # Given a valid URL, Ray would report that statistics are off.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps it to loopback.
        "RAY_metrics_report_interval_ms": "2000",
        "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "local_ray.keep_to_loopback",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]),
    }


def keep_to_loopback() -> None:
    """Runs in each worker. Serve gives each replica a port on every address, and has no setting for it."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(
        server, address.replace("[::]", engines.LOOPBACK)
    )


class Cluster(engines.Server):
    """A running cluster, and a client of its application."""

    def __init__(self, launcher: "subprocess.Popen[bytes]", environment: dict[str, str]) -> None:
        super().__init__("Ray Serve", free_port())
        self.session = launcher.pid
        self.environment = environment
        assert launcher.stdout is not None
        if not (line := launcher.stdout.readline()):
            raise BenchmarkError("Ray did not start")
        facts = json.loads(line)
        self.address: str = facts["address"]
        self.metrics_ports: list[int] = facts["metrics_ports"]
        self.second_node: int = facts["second_node"]  # its raylet, which is the parent of its other processes
        self.url = f"http://{engines.LOOPBACK}:{self.port}"

    def deploy(self, config: dict[str, Any]) -> None:
        """Deploys with `serve run`, and waits until /health answers."""
        path = Path(self.environment["RAY_TMPDIR"], "config.yaml")
        path.write_text(yaml.safe_dump(config | {"http_options": {"host": engines.LOOPBACK, "port": self.port}}))
        serve = [sys.executable, "-c", "from ray.serve.scripts import cli; cli()"]
        command = [*serve, "run", "--non-blocking", "--address", self.address, str(path)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise BenchmarkError(f"serve run: {engines.last_lines(done.stderr, 20)}")
        self.wait_until(self.ready)

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                logs = Path(self.environment["RAY_TMPDIR"]).glob("ray/session_latest/logs/serve/controller*")
                raise BenchmarkError(f"Ray Serve: {engines.last_lines(''.join(log.read_text() for log in logs), 20)}")
            time.sleep(0.2)

    def kill_second_node(self) -> None:
        """Kills all of that node's processes at once, as a machine's failure would."""
        pids = [self.second_node]
        for process in self.processes(""):
            with contextlib.suppress(OSError):
                if f"PPid:\t{self.second_node}\n" in Path(f"/proc/{process}/status").read_text():
                    pids.append(process)
        kill(pids)

    def processes(self, title: str) -> list[int]:
        return processes(self.session, title)


def processes(session: int, title: str = "") -> list[int]:
    """The living processes of a session whose command line starts with `title`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(folder.name)) == session:
                command = (folder / "cmdline").read_text(errors="replace")
                found += [int(folder.name)] if command and command.startswith(title) else []
    return found


def kill(pids: list[int]) -> None:
    for process in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


@contextlib.contextmanager
def start() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # a short path, since it holds sockets
        environment = private_environment(Path(folder))
        launcher = subprocess.Popen(
            [sys.executable, __file__],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            yield Cluster(launcher, environment)
        finally:
            while left := processes(launcher.pid):
                kill(left)
            launcher.communicate()


def run_nodes() -> None:
    from ray.cluster_utils import Cluster as Nodes

    nodes = Nodes()
    ports = [free_port(), free_port()]
    common = {"num_cpus": 1, "node_ip_address": engines.LOOPBACK, "dashboard_agent_listen_port": 0}
    nodes.add_node(**common, metrics_export_port=ports[0], include_dashboard=False, no_monitor=True)
    second = nodes.add_node(**common, metrics_export_port=ports[1])
    raylet = second.all_processes["raylet"][0].process.pid
    print(json.dumps({"address": nodes.address, "metrics_ports": ports, "second_node": raylet}), flush=True)
    sys.stdin.read()
    nodes.shutdown()


if __name__ == "__main__":
    run_nodes()
