"""The services' configuration files, for one folder and one set of ports."""

from __future__ import annotations

import configparser
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

ADMIN_PASSWORD = "lab-admin"
REGION = "RegionOne"
# Small, so that every client has to follow pages.
PAGE = 5
# A starved or just restored service has not reported for a while, and still works.
NEVER_DOWN = 10**9
# Relative to the cloud's folder: a socket's path must be short, and Nova stores this one.
DATABASE_SOCKET = "db/mariadb.sock"
SHIPPED = Path(sys.prefix) / "etc"
# Each compute host, and its availability zone.
HOSTS = {"host-a": "zone-a", "host-b": "zone-b"}

Sections = Mapping[str, Mapping[str, object]]


@dataclass(frozen=True)
class Service:
    name: str
    type: str
    path: str


SERVICES = [
    Service("keystone", "identity", "/v3"),
    Service("placement", "placement", ""),
    Service("glance", "image", ""),
    Service("neutron", "network", ""),
    Service("nova", "compute", "/v2.1"),
    Service("cinder", "block-storage", "/v3"),
]


def database_url(name: str) -> str:
    return f"mysql+pymysql://root@localhost/{name}?unix_socket={DATABASE_SOCKET}"


def database(name: str) -> dict[str, object]:
    return {"connection": database_url(name), "max_overflow": 100}


def keystone(folder: Path) -> Sections:
    return {
        "database": database("keystone"),
        "fernet_tokens": {"key_repository": folder / "state/fernet"},
        "fernet_receipts": {"key_repository": folder / "state/fernet"},
        "credential": {"key_repository": folder / "state/credential"},
        "identity": {"password_hash_rounds": 4},
        "cache": {"enabled": True, "backend": "dogpile.cache.memory"},
    }


def placement() -> Sections:
    return {"placement_database": database("placement")}


def glance(folder: Path) -> Sections:
    return {
        "DEFAULT": {
            "enabled_backends": "file:file",
            "limit_param_default": PAGE,
            "api_limit_max": PAGE,
        },
        "database": database("glance"),
        "glance_store": {"default_backend": "file"},
        "file": {"filesystem_store_datadir": folder / "state/images"},
        "os_glance_staging_store": {"filesystem_store_datadir": folder / "state/staging"},
        "os_glance_tasks_store": {"filesystem_store_datadir": folder / "state/tasks"},
        "paste_deploy": {
            "flavor": "keystone",
            "config_file": SHIPPED / "glance/glance-api-paste.ini",
        },
    }


def neutron(login: Mapping[str, object]) -> Sections:
    return {
        "DEFAULT": {
            "core_plugin": "ml2",
            "service_plugins": "router",
            "api_paste_config": SHIPPED / "neutron/api-paste.ini",
            "pagination_max_limit": PAGE,
            "notify_nova_on_port_status_changes": False,
            # This is how Nova learns of a server's floating IP.
            "notify_nova_on_port_data_changes": True,
            "send_events_interval": 1,
            "dhcp_agent_notification": False,
            "router_auto_schedule": False,
            "rpc_workers": 0,
        },
        "database": database("neutron"),
        "ml2": {
            "type_drivers": "local",
            "project_network_types": "local",
            "mechanism_drivers": "lab",
            "extension_drivers": "port_security",
        },
        "nova": login,
    }


def nova(login: Mapping[str, object], page: int) -> Sections:
    return {
        "DEFAULT": {
            "host": "controller",
            "my_ip": "127.0.0.1",
            # The stock fake driver, but each host's node keeps its ID from one start to the next.
            "compute_driver": "fake.PredictableNodeUUIDDriver",
            "vif_plugging_is_fatal": False,
            "vif_plugging_timeout": 0,
            "block_device_allocate_retries_interval": 1,
            "block_device_allocate_retries": 300,
            "service_down_time": NEVER_DOWN,
            "report_interval": 60,
            # Servers that tests leave behind must not fill the hosts.
            "cpu_allocation_ratio": 100,
            "ram_allocation_ratio": 100,
        },
        "api": {"max_limit": page},
        "api_database": database("nova_api"),
        "database": database("nova_cell1"),
        "vnc": {"enabled": False},
        "quota": {"server_group_members": -1},
        # A test that fails builds on purpose must not turn the scheduler away from a host.
        "filter_scheduler": {"build_failure_weight_multiplier": 0},
        "notifications": {"notification_format": "unversioned"},
        "placement": login,
        "neutron": login,
        "cinder": login,
        "service_user": {"send_service_user_token": True, **login},
    }


def cinder(folder: Path, login: Mapping[str, object], glance_url: str) -> Sections:
    return {
        "DEFAULT": {
            "host": "storage",
            "my_ip": "127.0.0.1",
            "api_paste_config": SHIPPED / "cinder/api-paste.ini",
            "resource_query_filters_file": SHIPPED / "cinder/resource_filters.json",
            "enabled_backends": "fake",
            "osapi_max_limit": PAGE,
            "scheduler_driver_init_wait_time": 1,
            "service_down_time": NEVER_DOWN,
            "glance_api_servers": glance_url,
            "image_conversion_dir": folder / "state/conversion",
        },
        "fake": {"volume_driver": "volume_driver.Driver", "target_helper": "fake"},
        "coordination": {"backend_url": f"file://{folder}/state/locks"},
        "database": database("cinder"),
        "nova": {"interface": "public", **login},
    }


def write(folder: Path, endpoints: Mapping[str, str], nova_page: int) -> None:
    """Fills the folder's `etc`. `endpoints` has each service's URL by its type."""
    login = {
        "auth_type": "password",
        "auth_url": endpoints["identity"],
        "username": "admin",
        "password": ADMIN_PASSWORD,
        "project_name": "admin",
        "user_domain_id": "default",
        "project_domain_id": "default",
    }
    common: Sections = {
        "DEFAULT": {
            # In memory, so all parts of a service share one process.
            "transport_url": "fake://",
            "rpc_response_timeout": 300,
            "state_path": folder / "state",
        },
        "keystone_authtoken": {
            "www_authenticate_uri": endpoints["identity"],
            "interface": "public",
            "service_token_roles": "admin",
            "service_token_roles_required": True,
            **login,
        },
        "oslo_concurrency": {"lock_path": folder / "state/locks"},
    }
    files = {
        "keystone": keystone(folder),
        "placement": placement(),
        "glance-api": glance(folder),
        "neutron": neutron(login),
        "nova": nova(login, nova_page),
        "cinder": cinder(folder, login, endpoints["image"]),
    }
    etc = folder / "etc"
    etc.mkdir()
    for name, sections in files.items():
        # To OpenStack, DEFAULT is a section like any other.
        parser = configparser.ConfigParser(default_section="none", interpolation=None)
        parser.read_dict(common)
        parser.read_dict(sections)
        with (etc / f"{name}.conf").open("w") as file:
            parser.write(file)
    shutil.copy(SHIPPED / "nova/api-paste.ini", etc)
    shutil.copy(SHIPPED / "glance/glance-api-paste.ini", etc)
    # Neutron finds drivers only among the entry points of installed packages.
    package = etc / "lab_drivers-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: lab-drivers\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[neutron.ml2.mechanism_drivers]\nlab = port_driver:Driver\n"
    )


def environment(folder: Path) -> dict[str, str]:
    """All that a service sees: the caller's proxies and OS_ variables would misdirect it."""
    etc = str(folder / "etc")
    return {
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(folder / "state"),
        "LC_ALL": "C.UTF-8",
        "PYTHONPATH": etc,
        "PYTHONUNBUFFERED": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
        "OS_CINDER_DISABLE_EVENTLET_PATCHING": "1",
        **{f"OS_{service.name.upper()}_CONFIG_DIR": etc for service in SERVICES},
    }
