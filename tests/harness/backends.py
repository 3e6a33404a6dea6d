"""The back ends that the one suite of exec tests runs against."""

import dataclasses

from .drivers import DOCKER, DRIVERS, HOSTED_EXEC, RAW_EXEC, Driver


@dataclasses.dataclass(frozen=True)
class Backend:
    """A driver on an orch node, or on a Nomad client behind a gateway."""

    driver: Driver = RAW_EXEC
    is_nomad: bool = False

    @property
    def name(self):
        return f"{self.driver.name}_in_nomad" if self.is_nomad else self.driver.name

    @property
    def exec_rights(self):
        """The least that an exec takes on any driver. A gateway has to read the allocation."""
        return ["alloc-exec", "alloc-node-exec"] + ["read-job"] * self.is_nomad

    @property
    def forward_rights(self):
        """Nomad's policies have no word for forwarding."""
        return self.exec_rights if self.is_nomad else ["alloc-port-forward"]

    def task(self, *args, **fields):
        return self.driver.task(*args, **fields)

    def job(self, **task_fields):
        return self.driver.job(**task_fields)


ORCH_BACKENDS = [Backend(driver) for driver in [*DRIVERS, HOSTED_EXEC]]
NOMAD_BACKENDS = [Backend(driver, is_nomad=True) for driver in [*DRIVERS, DOCKER]]
