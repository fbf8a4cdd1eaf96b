"""Runs one OpenStack cloud on loopback.

`cloud.py build FOLDER` leaves a migrated and seeded template in FOLDER.

`cloud.py run FOLDER TEMPLATE [NOVA_PAGE]` starts a copy, and writes FOLDER/cloud.json once it
works. It stops and removes FOLDER when FOLDER/running is removed, or when its input ends without
the word `stay`.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import socket
import sys
import threading
import uuid
from pathlib import Path
from typing import Callable

import config
import database
import seed
from processes import Failed, Processes, Stopped

KEPT = ["db", "state"]


class Cloud:
    def __init__(self, folder: Path, unwanted: Callable[[], bool], nova_page: int) -> None:
        os.chdir(folder)
        self.processes = Processes(folder, unwanted)
        # Held from now on, so that nothing else can take a port before its service has started.
        self.listeners = {
            service.name: socket.create_server(("127.0.0.1", 0), backlog=512)
            for service in config.SERVICES
        }
        self.endpoints = {}
        for service in config.SERVICES:
            listener = self.listeners[service.name]
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            port = listener.getsockname()[1]
            self.endpoints[service.type] = f"http://127.0.0.1:{port}{service.path}"
        config.write(folder, self.endpoints, nova_page)

    def start(self, services: list[config.Service]) -> None:
        script = str(Path(__file__).with_name("service.py"))
        for service in services:
            descriptor = self.listeners[service.name].fileno()
            command = [sys.executable, script, service.name, str(descriptor)]
            self.processes.start(service.name, command, [descriptor])

    def await_services(self) -> None:
        self.processes.watch("the services", lambda: seed.await_services(self.endpoints))


def build(folder: Path) -> None:
    for name in KEPT:
        (folder / name).mkdir()
    # Nova will not start a second time without this file. The fake driver ignores what it says.
    (folder / "state/compute_id").write_text(str(uuid.uuid4()))
    owner = os.getppid()
    cloud = Cloud(folder, lambda: os.getppid() != owner, config.PAGE)
    processes = cloud.processes
    try:
        database.start(processes)
        database.migrate(processes, cloud.endpoints["identity"])
        cloud.start(config.SERVICES[:1])
        processes.watch("the catalog", lambda: seed.catalog(cloud.endpoints))
        cloud.start(config.SERVICES[1:])
        cloud.await_services()
        processes.watch("the flavors, images and networks", lambda: seed.contents(cloud.endpoints))
    finally:
        processes.stop(gently="mariadb")
    for name in ("etc", "logs"):
        shutil.rmtree(folder / name)


def run(folder: Path, template: Path, nova_page: int) -> None:
    running = folder / "running"
    # Never closed: whoever stops the cloud waits for this lock.
    fcntl.flock(os.open(running, os.O_CREAT | os.O_WRONLY, 0o600), fcntl.LOCK_EX)
    abandoned = threading.Event()

    def follow_owner() -> None:
        if os.read(0, 64).strip() != b"stay":
            abandoned.set()

    threading.Thread(target=follow_owner, daemon=True).start()
    for name in KEPT:
        shutil.copytree(template / name, folder / name)
    cloud = Cloud(folder, lambda: abandoned.is_set() or not running.exists(), nova_page)
    try:
        database.start(cloud.processes)
        database.relocate(folder, cloud.endpoints)
        cloud.start(config.SERVICES)
        cloud.await_services()
        facts = {"endpoints": cloud.endpoints, "adminPassword": config.ADMIN_PASSWORD}
        partial = folder / "cloud.partial"
        partial.write_text(json.dumps(facts, indent=2))
        partial.rename(folder / "cloud.json")
        while not abandoned.wait(0.25):
            cloud.processes.check()
    except Stopped:
        pass
    finally:
        cloud.processes.stop()
    shutil.rmtree(folder, ignore_errors=True)


def main() -> None:
    action, folder, *rest = sys.argv[1:]
    try:
        if action == "build":
            build(Path(folder).resolve())
        else:
            nova_page = int(rest[1]) if rest[1:] else config.PAGE
            run(Path(folder).resolve(), Path(rest[0]).resolve(), nova_page)
    except Failed as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
