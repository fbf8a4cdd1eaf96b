"""Runs `ansible-inventory --list` for each source named in a file, paying for its imports once.

Prints one line of JSON for each: the listing, or null where Ansible cannot parse the source.
"""

import importlib
import json
import os
import sys
import tempfile
from pathlib import Path

os.environ["ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED"] = "true"
CLI = importlib.import_module("ansible.cli.inventory")
LOADER = importlib.import_module("ansible.plugins.loader")


def listing(source: str, output: Path) -> object:
    """In a child process, since Ansible caches files and options in its modules."""
    output.write_text("null")
    if os.fork() == 0:
        try:
            arguments = ["-i", source, "--list", "--output", str(output)]
            CLI.InventoryCLI(["ansible-inventory", *arguments]).run()
        finally:
            os._exit(0)
    os.wait()
    return json.loads(output.read_text(), parse_constant=str)


def main() -> None:
    LOADER.init_plugin_loader()
    for name in ["host_list", "script", "auto", "yaml", "ini", "toml"]:
        LOADER.inventory_loader.get(name)
    LOADER.vars_loader.get("host_group_vars")
    with tempfile.TemporaryDirectory() as folder:
        for source in Path(sys.argv[1]).read_text().splitlines():
            print(json.dumps(listing(source, Path(folder, "listing"))), flush=True)


if __name__ == "__main__":
    main()
