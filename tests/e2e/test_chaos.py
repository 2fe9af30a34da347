"""The short chaos run. The RPC server stands on PostgreSQL, so this one meets every server but Cassandra."""

from harness import chaos


def test_every_fault_once_loses_nothing_and_blames_nothing(private_servers, replay):
    outcome = chaos.run("remote", private_servers, replay, count=None, seed=1)

    assert outcome.violations == []
    assert outcome.faults.total() == 17
