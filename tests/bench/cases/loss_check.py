import time
from collections.abc import Iterator

from harness import HOST
from harness.health import get
from harness.ports import free_port

from ..lab import Lab
from ..meters import cpu_seconds, server_cpu
from ..results import Figures, Row

DEFAULT_INTERVAL = 300


def loss_check(lab: Lab) -> Iterator[Row]:
    """the CPU of one check for a lost storage, against that of the five minutes of replay between two"""
    for backend in lab.real_backends:
        with lab.fresh(backend) as storage:
            replay, address = lab.replay(lab.workload, storage), f"{HOST}:{free_port()}"
            config = lab.config(lab.workload.journal, storage, on_eof=None)
            worker = lab.ours.start(config | {"replayer": {"http": address, "loss_check_interval": 1}})
            group = config["journal_client"]["group_id"]
            worker.wait_until(lambda: lab.workload.journal.lag(group) == 0, "lag 0")  # noqa: B023

            with server_cpu(lab.servers, storage) as servers:
                checks, own = _checks(address), cpu_seconds(worker.pid)
                time.sleep(max(lab.options.seconds, 3))
                checks, own = _checks(address) - checks, cpu_seconds(worker.pid) - own
            worker.stop()
        per_check = (own + _cpu(servers)) / max(checks, 1)
        between_checks = _cpu(replay) / replay["wall_s"] * DEFAULT_INTERVAL
        figures = {
            "checks": checks,
            "cpu_per_check_s": per_check,
            "percent": 100 * per_check / between_checks,
        }
        yield Row(backend, "replay", figures)


def _cpu(figures: Figures) -> float:
    return sum(seconds for name, seconds in figures.items() if name.endswith("_cpu_s"))


def _checks(address: str) -> int:
    lines = get(address, "/metrics")[1].splitlines()
    return sum(
        int(line.split()[-1]) for line in lines if line.startswith('replay_loss_checks_total{outcome="whole"')
    )
