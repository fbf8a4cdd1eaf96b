"""Finding the Ansible to run, or building the one that a Kubespray checkout pins."""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
from pathlib import Path
from typing import Callable

from workspace import Refusal, home_folder, lock, resolve

Run = Callable[["list[str]"], int]


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


def setting(file: Path, name: str) -> str | None:
    text = file.read_text() if file.is_file() else ""
    found = re.search(rf"^\s*{name}:\s*[\"']?v?([\d.]+)", text, re.MULTILINE)
    return found.group(1) if found else None


def kubernetes_releases(checkout: Path) -> list[str]:
    """Those whose kubelet a Kubespray checkout has a checksum of."""
    files = checkout.glob("roles/kubespray?defaults/*/main/checksums.yml")
    text = "".join(file.read_text() for file in files)
    table = re.search(r"^kubelet_checksums:\n((?: .*\n)*)", text, re.MULTILINE)
    return sorted(set(re.findall(r"(\d+\.\d+\.\d+):", table.group(1)))) if table else []


def answer(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    except OSError:
        return ""


class Pins:
    """What a Kubespray checkout asks of its Ansible."""

    def __init__(self, checkout: Path) -> None:
        check = checkout / "playbooks/ansible_version.yml"
        self.requirements = checkout / "requirements.txt"
        least = setting(check, "minimal_ansible_version")
        beyond = setting(check, "maximal_ansible_version")
        if not (least and beyond and self.requirements.is_file()):
            raise Refusal(
                f"{checkout} is no checkout of Kubespray 2.25 or later: it needs requirements.txt "
                "and playbooks/ansible_version.yml; correct checkout in the site file"
            )
        self.least, self.beyond = least, beyond

    def accepts(self, venv: Path) -> bool:
        code = "import netaddr;" if "netaddr" in self.requirements.read_text() else ""
        code += "import ansible.release as release; print(release.__version__)"
        found = numbers(answer(str(venv / "bin/python"), "-c", code))
        return numbers(self.least) <= found < numbers(self.beyond)

    def pythons(self) -> list[str]:
        """Each ansible-core supports three versions of Python, which move up every second release."""
        oldest = 10 + (numbers(self.least)[1] - 16) // 2
        return [f"3.{minor}" for minor in range(oldest + 2, oldest - 1, -1)]

    def python(self) -> str:
        code = "import sys; print('%d.%d' % sys.version_info[:2])"
        for name in ["python3"] + [f"python{version}" for version in self.pythons()]:
            if answer(name, "-c", code) in self.pythons():
                return name
        raise Refusal(
            f"ansible-core {self.least} needs Python {' or '.join(self.pythons())}; install one, "
            "or set venv in the site file"
        )


def find_given(venv: str | None) -> Path:
    """Returns the folder with Ansible's programs."""
    program = shutil.which("ansible-playbook", path=str(resolve(venv) / "bin") if venv else None)
    if not program:
        place = f"in {resolve(venv)}/bin" if venv else "on the PATH"
        raise Refusal(
            f"there is no ansible-playbook {place}; install it, or set venv in the site file"
        )
    return Path(program).parent


def find_pinned(checkout: Path, venv: str | None, announce: Callable[[], None], run: Run) -> Path:
    pins = Pins(checkout)
    if venv:
        if not pins.accepts(resolve(venv)):
            raise Refusal(
                f"{resolve(venv)} lacks netaddr, or an ansible-core from {pins.least} and before "
                f"{pins.beyond}; run `{resolve(venv)}/bin/pip install -r {pins.requirements}`, or "
                "leave venv out of the site file"
            )
        return find_given(venv)
    for found in (checkout / ".venv", checkout / "venv", checkout.parent / "kubespray-venv"):
        if found.is_dir() and pins.accepts(found):
            return found / "bin"
    return build(pins, announce, run) / "bin"


def build(pins: Pins, announce: Callable[[], None], run: Run) -> Path:
    venvs = home_folder("XDG_CACHE_HOME", ".cache") / "venvs"
    venv = venvs / hashlib.sha256(pins.requirements.read_bytes()).hexdigest()[:16]
    venvs.mkdir(parents=True, exist_ok=True)
    with lock(venv.with_suffix(".lock")):
        if (venv / "complete").exists() and pins.accepts(venv):
            return venv
        announce()
        install = [str(venv / "bin/pip"), "install", "--no-compile", "--no-input"]
        if run([pins.python(), "-m", "venv", "--clear", str(venv)]) != 0:
            raise Refusal("cannot make a virtual environment; on Debian, install python3-venv")
        if run([*install, "-r", str(pins.requirements)]) != 0 or not pins.accepts(venv):
            raise Refusal(
                f"pip could not install {pins.requirements}; check its way to a package index, or "
                "set venv in the site file to an environment made by hand"
            )
        (venv / "complete").touch()
    return venv
