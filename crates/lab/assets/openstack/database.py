# mypy: disable-error-code="import-not-found, import-untyped"
"""MariaDB, and the services' schemas in it."""

from __future__ import annotations

import getpass
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any, Mapping

import config
import pymysql
from processes import Processes

NAMES = [
    "keystone",
    "placement",
    "glance",
    "neutron",
    "nova_api",
    "nova_cell0",
    "nova_cell1",
    "cinder",
]


def connect() -> Any:
    return pymysql.connect(unix_socket=config.DATABASE_SOCKET, user="root", autocommit=True)


def answers() -> bool:
    try:
        connect().close()
    except pymysql.OperationalError:
        return False
    return True


def start(processes: Processes) -> None:
    """It checks no passwords, so it listens only on a socket in the cloud's private folder."""
    processes.start(
        "mariadb",
        [
            "mariadbd",
            "--no-defaults",
            f"--user={getpass.getuser()}",
            f"--datadir={processes.folder}/db",
            f"--socket=./{Path(config.DATABASE_SOCKET).name}",
            "--skip-networking",
            "--skip-grant-tables",
            "--character-set-server=utf8",
            "--max-connections=1000",
            # Small, and in few files, so that a copy is quick.
            "--innodb-log-file-size=16M",
            "--innodb-file-per-table=0",
            # Nothing has to survive a crash.
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-flush-method=nosync",
            "--innodb-doublewrite=0",
            "--debug-no-sync",
        ],
    )
    processes.wait_for("MariaDB", answers)


def migrate(processes: Processes, identity_url: str) -> None:
    with connect() as connection:
        for name in NAMES:
            connection.cursor().execute(f"CREATE DATABASE {name}")

    def manage(program: str, file: str, *commands: list[str]) -> None:
        # The program's first line names the place where its environment was built, not where it is.
        script = [sys.executable, f"{sys.prefix}/bin/{program}"]
        for command in commands:
            processes.run(program, [*script, "--config-file", f"etc/{file}.conf", *command])

    bootstrap = [
        "bootstrap",
        f"--bootstrap-password={config.ADMIN_PASSWORD}",
        f"--bootstrap-region-id={config.REGION}",
        f"--bootstrap-public-url={identity_url}",
        f"--bootstrap-internal-url={identity_url}",
    ]
    owner = [f"--keystone-user={os.getuid()}", f"--keystone-group={os.getgid()}"]
    keystone = [["db_sync"], ["fernet_setup", *owner], ["credential_setup", *owner], bootstrap]
    cell0, cell1 = (f"--database_connection={config.database_url(f'nova_cell{n}')}" for n in (0, 1))
    nova = [
        ["api_db", "sync"],
        ["cell_v2", "map_cell0", cell0],
        ["cell_v2", "create_cell", "--name=cell1", "--transport-url=fake://", cell1],
        ["db", "sync"],
    ]
    processes.watch(
        "the migrations",
        partial(manage, "keystone-manage", "keystone", *keystone),
        partial(manage, "nova-manage", "nova", *nova),
        partial(manage, "placement-manage", "placement", ["db", "sync"]),
        partial(manage, "glance-manage", "glance-api", ["db_sync"]),
        partial(manage, "neutron-db-manage", "neutron", ["upgrade", "heads"]),
        partial(manage, "cinder-manage", "cinder", ["db", "sync"]),
    )


def relocate(folder: Path, endpoints: Mapping[str, str]) -> None:
    """Puts this cloud's ports and folder into a copy of another's database."""
    with connect() as connection:
        cursor = connection.cursor()
        cursor.executemany(
            "UPDATE keystone.endpoint SET url = %s"
            " WHERE service_id IN (SELECT id FROM keystone.service WHERE type = %s)",
            [(url, kind) for kind, url in endpoints.items()],
        )
        cursor.execute(
            "UPDATE glance.image_locations SET value = CONCAT(%s, image_id)",
            [f"file://{folder}/state/images/"],
        )
