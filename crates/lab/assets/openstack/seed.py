"""What every cloud starts with, made through the APIs by the administrator."""

from __future__ import annotations

import json
import time
import urllib.error
import urllib.request
from typing import Any, Mapping

import config
from processes import Failed

# Name, virtual CPUs, memory in MB, root disk in GB, and second disk in GB.
FLAVORS = [
    ("small", 2, 4096, 20, 0),
    ("medium", 4, 8192, 40, 0),
    ("large", 8, 16384, 80, 0),
    ("diskless", 2, 4096, 0, 0),
    # No quota counts a second disk, so this gets as far as the scheduler, where no host fits.
    ("huge", 2, 4096, 20, 1_000_000),
    # The sixth, which makes a second page.
    ("tiny", 1, 1024, 2, 0),
]
# Name, and the least disk in GB.
IMAGES = [("ubuntu", 5), ("debian", 0)]


class Admin:
    def __init__(self, endpoints: Mapping[str, str]) -> None:
        self.endpoints = endpoints
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.token = ""
        named = {"name": "admin", "domain": {"id": "default"}}
        user = {**named, "password": config.ADMIN_PASSWORD}
        identity = {"methods": ["password"], "password": {"user": user}}
        login = {"auth": {"identity": identity, "scope": {"project": named}}}
        self.scope = self.call("POST", "identity", "/auth/tokens", login)["token"]

    def call(self, method: str, service: str, path: str, body: object = None) -> Any:
        kind = "octet-stream" if isinstance(body, bytes) else "json"
        request = urllib.request.Request(
            self.endpoints[service] + path,
            data=body if body is None or isinstance(body, bytes) else json.dumps(body).encode(),
            headers={"Content-Type": f"application/{kind}", "X-Auth-Token": self.token},
            method=method,
        )
        try:
            with self.opener.open(request) as reply:
                self.token = reply.headers.get("X-Subject-Token", self.token)
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            raise Failed(f"{method} {request.full_url}: {error}: {error.read()!r}") from error

    def make(self, service: str, path: str, kind: str, **fields: object) -> str:
        return str(self.call("POST", service, path, {kind: fields})[kind]["id"])


def catalog(endpoints: Mapping[str, str]) -> None:
    """Keystone has entered itself. The others call each other as the administrator."""
    admin = Admin(endpoints)
    for service in config.SERVICES[1:]:
        made = admin.make("identity", "/services", "service", name=service.name, type=service.type)
        where = {"service_id": made, "url": endpoints[service.type], "region_id": config.REGION}
        for interface in ("public", "internal"):
            admin.make("identity", "/endpoints", "endpoint", interface=interface, **where)
    role = admin.call("GET", "identity", "/roles?name=service")["roles"][0]["id"]
    project, user = admin.scope["project"]["id"], admin.scope["user"]["id"]
    admin.call("PUT", "identity", f"/projects/{project}/users/{user}/roles/{role}")


def compute(admin: Admin) -> None:
    for name, vcpus, ram, disk, second_disk in FLAVORS:
        sizes = {"vcpus": vcpus, "ram": ram, "disk": disk, "OS-FLV-EXT-DATA:ephemeral": second_disk}
        admin.make("compute", "/flavors", "flavor", name=name, **sizes)
    for host, zone in config.HOSTS.items():
        made = admin.make(
            "compute", "/os-aggregates", "aggregate", name=zone, availability_zone=zone
        )
        admin.call("POST", "compute", f"/os-aggregates/{made}/action", {"add_host": {"host": host}})


def images(admin: Admin) -> None:
    for name, min_disk in IMAGES:
        form = {"disk_format": "raw", "container_format": "bare", "visibility": "public"}
        made = admin.call(
            "POST", "image", "/v2/images", {"name": name, "min_disk": min_disk, **form}
        )
        admin.call("PUT", "image", f"/v2/images/{made['id']}/file", bytes(4096))


def networks(admin: Admin) -> None:
    def network(name: str, cidr: str, kind: str) -> tuple[str, str]:
        made = admin.make("network", "/v2.0/networks", "network", name=name, **{kind: True})
        fields = {"name": name, "network_id": made, "cidr": cidr, "ip_version": 4}
        return made, admin.make("network", "/v2.0/subnets", "subnet", **fields)

    public, _ = network("public", "203.0.113.0/24", "router:external")
    _, subnet = network("private", "10.20.0.0/20", "shared")
    network("storage", "10.30.0.0/20", "shared")
    gateway = {"network_id": public}
    router = admin.make(
        "network", "/v2.0/routers", "router", name="router", external_gateway_info=gateway
    )
    path = f"/v2.0/routers/{router}/add_router_interface"
    admin.call("PUT", "network", path, {"subnet_id": subnet})


def contents(endpoints: Mapping[str, str]) -> None:
    admin = Admin(endpoints)
    images(admin)
    networks(admin)
    compute(admin)


def await_services(endpoints: Mapping[str, str]) -> None:
    """Each request waits in its socket's queue until the service has started."""
    admin = Admin(endpoints)
    admin.call("GET", "image", "/v2/images")
    admin.call("GET", "network", "/v2.0/ports")
    admin.call("GET", "compute", "/servers")
    while not admin.call("GET", "block-storage", "/scheduler-stats/get_pools")["pools"]:
        time.sleep(0.2)
