"""The cloud's processes, which never outlive this one."""

from __future__ import annotations

import subprocess
import threading
import time
from pathlib import Path
from typing import Callable, Sequence

import config

LIMIT_SECONDS = 900
QUOTED_LINES = 8


class Failed(Exception):
    """The cloud cannot go on, for the reason given."""


class Stopped(Exception):
    """The cloud is no longer wanted."""


class Processes:
    def __init__(self, folder: Path, unwanted: Callable[[], bool]) -> None:
        self.folder = folder
        self.unwanted = unwanted
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        (folder / "logs").mkdir(exist_ok=True)

    def log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"

    def spawn(
        self, name: str, command: Sequence[str], descriptors: Sequence[int] = ()
    ) -> subprocess.Popen[bytes]:
        """The kernel kills the process when the calling thread ends, even by `kill -9`."""
        with self.log(name).open("a") as log:
            return subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                cwd=self.folder,
                env=config.environment(self.folder),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
            )

    def start(self, name: str, command: Sequence[str], descriptors: Sequence[int] = ()) -> None:
        self.servers[name] = self.spawn(name, command, descriptors)

    def run(self, name: str, command: Sequence[str]) -> None:
        status = self.spawn(name, command).wait()
        if status != 0:
            raise self.blame(name, status)

    def blame(self, name: str, status: int) -> Failed:
        lines = self.log(name).read_text(errors="replace").splitlines()[-QUOTED_LINES:]
        return Failed("\n".join([*lines, f"{name} ended ({status}); see {self.log(name)}"]))

    def check(self) -> None:
        if self.unwanted():
            raise Stopped
        for name, server in self.servers.items():
            if server.poll() is not None:
                raise self.blame(name, server.returncode)

    def wait_for(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + LIMIT_SECONDS
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise Failed(f"waited {LIMIT_SECONDS} s for {what}; see {self.folder}/logs")
            time.sleep(0.05)

    def watch(self, what: str, *tasks: Callable[[], None]) -> None:
        """Does the tasks at once. They may block on a server, so its end is noticed from here."""
        errors: list[Exception] = []

        def attempt(task: Callable[[], None]) -> None:
            try:
                task()
            except Exception as error:  # noqa: BLE001 - raised again by the waiting thread
                errors.append(error)

        threads = [threading.Thread(target=attempt, args=[task], daemon=True) for task in tasks]
        for thread in threads:
            thread.start()
        self.wait_for(what, lambda: bool(errors) or not any(t.is_alive() for t in threads))
        if errors:
            raise errors[0]

    def stop(self, gently: str | None = None) -> None:
        """Kills all servers, the first one last. The one that is named may save its data."""
        for name, server in reversed(self.servers.items()):
            if name == gently:
                server.terminate()
            else:
                server.kill()
            server.wait()
        self.servers.clear()
