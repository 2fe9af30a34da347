from collections.abc import Iterator

from harness.relay import Relay

from ..lab import Lab
from ..results import Figures, Row, median, ratio

ROUND_TRIP = 0.020
LONG_DISTANCE_SETTINGS = {"batch_size": 200, "fetch.wait.max.ms": 30000}


def distance(lab: Lab) -> Iterator[Row]:
    """20 ms more for each round trip to the storage; long fetch waits with idle partitions"""
    repeats = range(lab.options.repeats)
    for backend in lab.real_backends:
        near = median(backend, "near", [_relayed(lab, backend, 0) for _ in repeats])
        far = median(backend, "20 ms away", [_relayed(lab, backend, ROUND_TRIP) for _ in repeats])
        yield from (near, far, ratio(far, near))

    lopsided = lab.publish(lab.messages(), partition=0)
    for backend in lab.options.backends:
        usual, patient = (
            median(backend, label, [lab.replay_afresh(backend, lopsided, **settings) for _ in repeats])
            for label, settings in (
                ("idle partitions", {}),
                ("with long fetch waits", LONG_DISTANCE_SETTINGS),
            )
        )
        yield from (usual, patient, ratio(patient, usual))


def _relayed(lab: Lab, backend: str, round_trip: float) -> Figures:
    """`relayed_mb` shows that the client did not find a way around the relay."""
    with lab.fresh(backend) as storage:
        assert storage
        with Relay(storage.port, round_trip) as relay:
            return lab.replay(lab.workload, storage, port=relay.port) | {
                "relayed_mb": relay.bytes_to_server / 1e6
            }
