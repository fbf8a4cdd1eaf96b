# mypy: disable-error-code="import-not-found, misc"
"""A Cinder driver with endless room, whose volumes hold no data."""

from __future__ import annotations

from cinder.tests import fake_driver

ROOM_GB = 10_000_000


class Driver(fake_driver.FakeLoggingVolumeDriver):
    def clone_image(self, *_arguments: object, **_named: object) -> tuple[None, bool]:
        return None, True

    def _update_volume_stats(self) -> None:
        super()._update_volume_stats()
        self._stats["pools"][0].update(
            reserved_percentage=0, total_capacity_gb=ROOM_GB, free_capacity_gb=ROOM_GB
        )
