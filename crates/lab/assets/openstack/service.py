# mypy: disable-error-code="import-not-found, misc"
"""Runs all parts of one service in this process: `service.py NAME LISTENING_DESCRIPTOR`."""

from __future__ import annotations

import gc
import importlib
import socket
import sys
import threading
from typing import Any

import config
from cheroot import wsgi


def application(module: str) -> Any:
    return importlib.import_module(module).application


def keystone() -> object:
    """One request at a time: its threads share the caller's token, and would swap roles."""
    api = application("keystone.wsgi.api")
    # A server of one thread would instead hang on a connection that sends nothing.
    turn = threading.Lock()

    def in_turn(environ: object, start_response: object) -> object:
        with turn:
            return api(environ, start_response)

    return in_turn


def neutron() -> object:
    api = application("neutron.wsgi.api")
    # Left to the first requests, this races, and a list of ports fails.
    importlib.import_module("sqlalchemy.orm").configure_mappers()
    return api


def nova() -> object:
    # First, because it chooses native threads for the whole process.
    api = application("nova.wsgi.osapi_compute")
    import os_vif
    from nova import context, service
    from nova.compute import rpcapi
    from nova.objects import host_mapping

    os_vif.initialize()
    service.Service.create(binary="nova-conductor", topic="conductor").start()
    service.Service.create(binary="nova-scheduler", topic="scheduler").start()
    for host in config.HOSTS:
        service.Service.create(
            host=host, binary="nova-compute", topic=rpcapi.RPC_TOPIC, topic_alt=rpcapi.RPC_TOPIC_ALT
        ).start()
    host_mapping.discover_hosts(context.get_admin_context())
    return api


def cinder() -> object:
    importlib.import_module("cinder.monkey_patch").patch()
    sys.argv += ["--config-file", "etc/cinder.conf"]
    api = application("cinder.wsgi.api")
    from cinder import service

    service.Service.create(binary="cinder-scheduler").start()
    service.Service.create(
        host="storage@fake", binary="cinder-volume", service_name="fake", coordination=True
    ).start()
    return api


class Server(wsgi.Server):
    """Serves on a socket that listens already, so early callers wait instead of failing."""

    def __init__(self, listener: socket.socket, api: object) -> None:
        # A long timeout, because closing an idle connection can race with its next request.
        super().__init__(
            listener.getsockname(), api, numthreads=16, request_queue_size=512, timeout=3600
        )
        self.listener = listener

    def bind(self, *_arguments: object) -> socket.socket:
        self.socket = self.listener
        return self.listener


def main() -> None:
    name, descriptor = sys.argv[1:]
    # The services read their own options from here.
    del sys.argv[1:]
    # Collecting garbage while importing takes a good part of the start, and frees little.
    gc.disable()
    special = {"keystone": keystone, "neutron": neutron, "nova": nova, "cinder": cinder}.get(name)
    api = special() if special else application(f"{name}.wsgi.api")
    gc.freeze()
    gc.enable()
    Server(socket.socket(fileno=int(descriptor)), api).safe_start()


if __name__ == "__main__":
    main()
