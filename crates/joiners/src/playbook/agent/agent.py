"""poolkeeper's hands on the machine that runs playbooks. The code is sent with each request, so
nothing is installed there. Answers are lines of the form `::KEY VALUE`."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import toolchain
from supervisor import Supervisor, settings
from workspace import Refusal, Workspace, is_locked, lock, resolve, write_files

POLL_SECONDS = 0.1
HEARTBEAT_SECONDS = 2
CHUNK = 8000


def tell(key: str, value: str) -> None:
    sys.stdout.buffer.write(f"::{key} {value}\n".encode(errors="replace"))
    sys.stdout.flush()


def inspect(workspace: Workspace, request: dict[str, Any]) -> None:
    """Changes nothing."""
    checkout = resolve(request["checkout"])
    for name in request["playbooks"]:
        if not (checkout / name).is_file():
            raise Refusal(f"there is no {checkout / name}; correct the joiner in the site file")
    # Two engines can see each other's runs only if this is the same.
    tell("place", f"{socket.gethostname()}:{workspace.runs}")
    tell("version", toolchain.setting(checkout / "galaxy.yml", "version") or "")
    tell("kubernetes", " ".join(toolchain.kubernetes_releases(checkout)))
    for host in workspace.cached_hosts():
        tell("cached", host)


def listing(workspace: Workspace, request: dict[str, Any]) -> None:
    spec = request["spec"]
    programs = toolchain.find_given(spec["venv"])
    if not resolve(spec["checkout"]).is_dir():
        raise Refusal(f"there is no folder {spec['checkout']}; correct checkout in the site file")
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), spec["files"])
        strict = {"ANSIBLE_CACHE_PLUGIN": "memory", "ANSIBLE_INVENTORY_UNPARSED_FAILED": "1"}
        listed = subprocess.run(
            [
                str(programs / "ansible-inventory"),
                "-i",
                str(Path(folder) / spec["inventory"]),
                "--list",
            ],
            cwd=resolve(spec["checkout"]),
            env={**settings(spec, programs, workspace), **strict},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    if listed.returncode != 0:
        raise Refusal(f"ansible-inventory cannot read the inventory:\n{listed.stderr[-1000:]}")
    text = json.dumps(json.loads(listed.stdout))
    for start in range(0, len(text), CHUNK):
        tell("json", text[start : start + CHUNK])


def start(workspace: Workspace, request: dict[str, Any]) -> None:
    workspace.make()
    workspace.prune()
    # A run appears whole, and locked, or not at all.
    draft = Path(tempfile.mkdtemp(dir=workspace.root))
    (draft / "log").touch()
    alive = lock(draft / "alive")
    run = draft.rename(workspace.runs / request["id"])
    if os.fork() != 0:
        os.wait()
        return
    try:
        os.setsid()
        if os.fork() == 0:
            nowhere = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(nowhere, stream)
            Supervisor(workspace, run, request["spec"], alive).supervise()
    finally:
        os._exit(0)


def follow(workspace: Workspace, request: dict[str, Any]) -> None:
    """Tells the whole log, and then how the run ended. Changes nothing."""
    run = workspace.runs / request["id"]
    if not run.is_dir():
        tell("end", "missing")
        return
    pending, beat = b"", time.monotonic()
    with (run / "log").open("rb") as log:
        while True:
            running = not (run / "result").exists() and is_locked(run / "alive")
            for line in log:
                pending += line
                if pending.endswith(b"\n"):
                    tell("log", pending.decode(errors="replace").rstrip("\r\n"))
                    pending = b""
            if not running:
                break
            # Writing is also how a follower learns that nobody listens any more.
            if time.monotonic() - beat > HEARTBEAT_SECONDS:
                tell("alive", "")
                beat = time.monotonic()
            time.sleep(POLL_SECONDS)
    if not (run / "result").exists():
        tell("end", "killed")
        return
    tell("refusal", json.loads((run / "result").read_text())["refusal"])
    tell("end", "finished")


def main(request: dict[str, Any]) -> None:
    # A command sent over SSH does not get the PATH of a login.
    os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}{os.pathsep}{resolve('.local/bin')}"
    verbs = {"inspect": inspect, "listing": listing, "start": start, "follow": follow}
    try:
        verbs[request["verb"]](Workspace(request["cluster"]), request)
    except (Refusal, OSError) as error:
        sys.exit(str(error))
