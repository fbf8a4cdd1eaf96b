"""How a playbook reaches hosts: through wrappers whose options come first, and so win over those
of ansible.cfg and the inventory, which often turn host key checking off."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolchain import answer


def known_name(address: str, port: int | None) -> str:
    """The name under which ssh looks the host up, given the user's own configuration."""
    said = answer("ssh", "-G", *(["-p", str(port)] if port else []), "--", address)
    settings = dict(line.partition(" ")[::2] for line in said.splitlines())
    name, used = settings.get("hostname", address), settings.get("port", "22")
    return settings.get("hostkeyalias") or (name if used == "22" else f"[{name}]:{used}")


def pin(known_hosts: Path, hosts: list[dict[str, Any]]) -> None:
    """poolkeeper has just checked these keys, so they replace whatever an address had before."""
    keys = {known_name(host["address"], host["port"]): host["key"] for host in hosts}
    earlier = known_hosts.read_text().splitlines() if known_hosts.exists() else []
    kept = [line for line in earlier if line.partition(" ")[0] not in keys]
    known_hosts.write_text(
        "".join(f"{line}\n" for line in kept + [" ".join(k) for k in keys.items()])
    )


def quoted(path: Path | str) -> str:
    return '"' + str(path).replace("%", "%%") + '"'


@contextlib.contextmanager
def wrappers(folder: Path, known_hosts: Path, ssh: dict[str, Any]) -> Iterator[dict[str, str]]:
    """Yields the variables that make Ansible use them, and closes their connections afterwards."""
    # A socket's path has to be short.
    with tempfile.TemporaryDirectory(prefix="poolkeeper-", dir="/tmp") as sockets:
        options = [
            f"StrictHostKeyChecking={'yes' if ssh['strict'] else 'accept-new'}",
            f"UserKnownHostsFile={quoted(known_hosts)}",
            "GlobalKnownHostsFile=/dev/null",
            "HashKnownHosts=no",
            "UpdateHostKeys=no",
            "CheckHostIP=no",
            # A master that someone else opened would skip the check.
            f"ControlPath={sockets}/%C",
            # Kubespray's own settings let a dead host cost minutes.
            "ConnectionAttempts=2",
            "ConnectTimeout=20",
            "ServerAliveInterval=15",
            "ServerAliveCountMax=8",
        ]
        options += [f"ProxyJump={ssh['jump_host']}"] if ssh["jump_host"] else []
        options += [f"IdentityFile={quoted(ssh['identity_file'])}"] if ssh["identity_file"] else []
        words = " ".join(f"-o {shlex.quote(option)}" for option in options)
        variables = {"ANSIBLE_HOST_KEY_CHECKING": "True"}
        variables.update({"ANSIBLE_REMOTE_USER": ssh["user"]} if ssh["user"] else {})
        # The ssh that reaches a jump host must be the real one.
        restore = f"PATH={shlex.quote(os.environ['PATH'])}"
        for program in ("ssh", "scp", "sftp"):
            wrapper = folder / program
            wrapper.write_text(f'#!/bin/sh\n{restore}\nexec {program} {words} "$@"\n')
            wrapper.chmod(0o700)
            variables[f"ANSIBLE_{program.upper()}_EXECUTABLE"] = str(wrapper)
        try:
            yield variables
        finally:
            for socket in list(Path(sockets).iterdir()):
                close = ["ssh", "-F", "/dev/null", "-S", str(socket), "-O", "exit", "unused"]
                subprocess.run(close, capture_output=True, check=False)
