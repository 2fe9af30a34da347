"""The short chaos runs. The RPC server stands on PostgreSQL, so they meet every server but Cassandra."""

import pytest

from harness import chaos


@pytest.mark.long
def test_every_fault_once_loses_nothing_and_blames_nothing(private_servers, replay):
    outcome = chaos.run("remote", private_servers, replay, count=None, seed=1)

    assert outcome.violations == []
    assert outcome.faults.total() == 17


@pytest.mark.long
def test_a_broker_of_three_and_a_failover_lose_nothing_and_blame_nothing(private_servers, replay):
    faults = {
        "kafka node left down",
        "kafka node frozen",
        "postgres failover",
        "pgbouncer crash",
        "worker 1 SIGKILL",
    }

    outcome = chaos.run("postgresql", private_servers, replay, count=None, seed=1, clusters=True, only=faults)

    assert outcome.violations == []
    assert outcome.faults.total() == len(faults)
    assert outcome.published >= outcome.good
