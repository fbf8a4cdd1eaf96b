"""What one cluster keeps on the machine that runs its playbooks."""

from __future__ import annotations

import base64
import fcntl
import os
import re
import shutil
import time
from pathlib import Path
from typing import IO

RUNS_KEPT = 50
# Ansible drops cached facts after a day, and they must outlast the run.
FACTS_FRESH_SECONDS = 12 * 3600


class Refusal(Exception):
    """Something that the operator has to fix. The text says how."""


def home_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "poolkeeper"


def resolve(path: str) -> Path:
    """On a runner, a relative path starts at the user's home."""
    return Path.home() / os.path.expanduser(path)


def is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def lock(path: Path, wait: bool = True) -> IO[str]:
    """The lock lasts for as long as any process has the returned file open."""
    file = path.open("a")
    fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    return file


def write_files(folder: Path, files: list[dict[str, str]]) -> None:
    for file in files:
        path = folder / file["path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(file["base64"]))
        path.chmod(0o700 if file["executable"] else 0o600)


class Workspace:
    def __init__(self, cluster: str) -> None:
        self.root = home_folder("XDG_STATE_HOME", ".local/state") / cluster
        self.lock = self.root / "lock"
        self.facts = self.root / "facts"
        self.known_hosts = self.root / "known_hosts"
        self.runs = self.root / "runs"

    def make(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.facts.mkdir(exist_ok=True)
        self.runs.mkdir(exist_ok=True)

    def cached_hosts(self) -> list[str]:
        files = self.facts.iterdir() if self.facts.is_dir() else []
        since = time.time() - FACTS_FRESH_SECONDS
        return [re.sub("^s1_", "", file.name) for file in files if file.stat().st_mtime > since]

    def forget_facts(self, hosts: list[str]) -> None:
        """A name is used again for another machine, which must not inherit these."""
        for host in hosts:
            # ansible-core 2.19 puts a schema's number before the name.
            for name in (host, f"s1_{host}"):
                if (self.facts / name).exists():
                    (self.facts / name).unlink()

    def prune(self) -> None:
        ended = [run for run in self.runs.iterdir() if not is_locked(run / "alive")]
        for run in ended:
            # A supervisor that was killed has left the inventory and a token there.
            shutil.rmtree(run / "private", ignore_errors=True)
        for run in sorted(ended, key=lambda run: run.stat().st_mtime)[:-RUNS_KEPT]:
            shutil.rmtree(run, ignore_errors=True)
