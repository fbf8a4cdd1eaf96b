# mypy: disable-error-code="import-not-found, misc"
"""A Neutron mechanism driver that binds every port, with no agent and no switch."""

from typing import Any

from neutron_lib.plugins.ml2 import api


class Driver(api.MechanismDriver):
    connectivity = "l2"

    def initialize(self) -> None:
        pass

    def bind_port(self, context: Any) -> None:
        segment = context.segments_to_bind[0]["id"]
        context.set_binding(segment, "ovs", {"port_filter": True}, status="ACTIVE")
