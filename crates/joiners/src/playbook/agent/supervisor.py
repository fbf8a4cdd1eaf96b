"""One detached run: it takes the cluster's lock, runs its playbooks, and leaves a log and a result."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path
from typing import IO, Any

import toolchain
import transport
from workspace import Refusal, Workspace, lock, resolve, write_files

# Starts the supervisor's own lines in a log.
MARK = "poolkeeper: "
TOKEN = re.compile(rb"[a-z0-9]{6}\.[a-z0-9]{16}(?![a-z0-9])")


def settings(spec: dict[str, Any], programs: Path, workspace: Workspace) -> dict[str, str]:
    """The environment of Ansible's programs."""
    variables = dict(os.environ)
    variables.update(
        PATH=f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        PYTHONUNBUFFERED="1",
        # The log is read by a program.
        ANSIBLE_STDOUT_CALLBACK="default",
        ANSIBLE_NOCOLOR="1",
        ANSIBLE_FORCE_COLOR="0",
        ANSIBLE_NOCOWS="1",
        # Otherwise a task is named only once it has ended.
        ANSIBLE_DISPLAY_SKIPPED_HOSTS="1",
        # It would get the join token, unredacted.
        ANSIBLE_LOG_PATH=os.devnull,
        ANSIBLE_RETRY_FILES_ENABLED="0",
        ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED="1",
        ANSIBLE_CACHE_PLUGIN="jsonfile",
        ANSIBLE_CACHE_PLUGIN_CONNECTION=str(workspace.facts),
        ANSIBLE_FORKS=str(spec["forks"]),
    )
    # Otherwise every fork compiles its imports again.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    if "utf" not in variables.get("LC_ALL", "utf").lower():
        del variables["LC_ALL"]
    config = resolve(spec["checkout"]) / "ansible.cfg"
    variables.update({"ANSIBLE_CONFIG": str(config)} if config.exists() else {})
    if spec["vault_password_file"]:
        variables["ANSIBLE_VAULT_PASSWORD_FILE"] = str(resolve(spec["vault_password_file"]))
    return variables


class Supervisor:
    def __init__(
        self, workspace: Workspace, run: Path, spec: dict[str, Any], alive: IO[str]
    ) -> None:
        self.workspace, self.folder, self.spec = workspace, run, spec
        self.private = run / "private"
        self.locks = [alive]
        self.log = (run / "log").open("ab", buffering=0)
        self.child: subprocess.Popen[bytes] | None = None

    def say(self, kind: str, text: str) -> None:
        self.log.write(f"{MARK}{kind} {text}\n".encode())

    def supervise(self) -> None:
        def stop(number: int, _frame: object) -> None:
            timed_out = number == signal.SIGALRM
            raise Refusal("it ran past the joiner's timeout" if timed_out else "someone stopped it")

        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGALRM, stop)
        signal.alarm(self.spec["timeout_seconds"])
        (self.folder / "pid").write_text(f"{os.getpid()}\n")
        refusal = ""
        try:
            self.play()
        except (Refusal, OSError) as error:
            refusal = str(error)
        finally:
            signal.alarm(0)
            self.stop_child()
            shutil.rmtree(self.private, ignore_errors=True)
        (self.folder / "result.new").write_text(json.dumps({"refusal": refusal}))
        (self.folder / "result.new").rename(self.folder / "result")

    def play(self) -> None:
        spec, workspace = self.spec, self.workspace
        try:
            self.locks.append(lock(workspace.lock, wait=False))
        except BlockingIOError:
            self.say("busy", "waiting for another playbook of this cluster to end")
            self.locks.append(lock(workspace.lock))
        checkout = resolve(spec["checkout"])
        programs = self.find_programs(checkout)
        self.private.mkdir(mode=0o700)
        write_files(self.private / "inventory", spec["files"])
        transport.pin(workspace.known_hosts, spec["hosts"])
        workspace.forget_facts(spec["forget"])
        with transport.wrappers(self.private, workspace.known_hosts, spec["ssh"]) as ssh:
            variables = {**settings(spec, programs, workspace), **ssh}
            # Ansible's synchronize module finds ssh on the PATH.
            variables["PATH"] = f"{self.private}{os.pathsep}{variables['PATH']}"
            for step in spec["steps"]:
                self.say("play", f"{step['playbook']} {','.join(step['targets'])}")
                status = self.run(self.command(programs, step), checkout, variables)
                self.say("exit", str(status))

    def find_programs(self, checkout: Path) -> Path:
        if not self.spec["pinned"]:
            return toolchain.find_given(self.spec["venv"])

        def announce() -> None:
            self.say("busy", "building the checkout's virtual environment")

        return toolchain.find_pinned(checkout, self.spec["venv"], announce, self.run)

    def command(self, programs: Path, step: dict[str, Any]) -> list[str]:
        overlay, extra = self.private / "overlay.json", self.private / "vars.json"
        overlay.write_text(json.dumps(step["overlay"]))
        extra.write_text(json.dumps(step["vars"]))
        # Only files like these outrank the inventory's own host_vars.
        (self.private / "host_vars").mkdir(exist_ok=True)
        for host, variables in step["overlay"].get("all", {"hosts": {}})["hosts"].items():
            if host in step["targets"] or "ansible_connection" in variables:
                (self.private / "host_vars" / f"{host}.json").write_text(json.dumps(variables))
        # An absolute path is the inventory in its own place.
        inventory = self.private / "inventory" / self.spec["inventory"]
        sources = ["-i", str(inventory), "-i", str(overlay), "-e", f"@{extra}"]
        playbook = resolve(self.spec["checkout"]) / step["playbook"]
        return [str(programs / "ansible-playbook"), *sources, *step["options"], str(playbook)]

    def run(
        self, command: list[str], cwd: Path | None = None, variables: dict[str, str] | None = None
    ) -> int:
        # The child holds the locks too, in case only the supervisor is killed.
        child = self.child = subprocess.Popen(
            command,
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[held.fileno() for held in self.locks],
            start_new_session=True,
        )

        def copy() -> None:
            for line in child.stdout or []:
                self.log.write(TOKEN.sub(b"[redacted]", line).rstrip(b"\n") + b"\n")

        copier = threading.Thread(target=copy, daemon=True)
        copier.start()
        status = child.wait()
        # Something that the playbook left running may keep the pipe open.
        copier.join(timeout=5)
        return status

    def stop_child(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self.child and self.child.poll() is None:
                os.killpg(self.child.pid, number)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.child.wait(timeout=10)
