"""What can go wrong with a part of a cluster. Each fault leaves the cluster whole again."""

import random
from collections.abc import Callable, Sequence

from ..clusters import PostgresqlPair
from ..servers import Servers
from .faults import Fault, service_faults


def node_faults(
    target: str,
    nodes: Sequence[str],
    servers: Servers,
    wait_until_whole: Callable[[], None],
    chance: random.Random,
) -> list[Fault]:
    """For three nodes, any two of which can do the work."""

    def on_any_node(
        kind: str, begin: Callable[[str], None], end: Callable[[str], None], lasts: bool
    ) -> Fault:
        chosen: list[str] = []

        def strike() -> None:
            chosen.append(chance.choice(nodes))
            begin(chosen[-1])

        def mend() -> None:
            end(chosen.pop())
            wait_until_whole()

        return Fault(target, kind, strike, mend, lasts)

    def roll() -> None:
        for node in nodes:
            servers.down(node)
            servers.up(node)
            wait_until_whole()

    return [
        on_any_node("node crash", servers.kill, servers.up, lasts=False),
        on_any_node("node left down", servers.kill, servers.up, lasts=True),
        on_any_node("node frozen", servers.stall, servers.resume, lasts=True),
        Fault(target, "rolling restart", roll, wait_until_whole),
    ]


def pair_faults(pair: PostgresqlPair) -> list[Fault]:
    """The standby is synchronous, so writes wait while either node is away."""
    servers = pair.servers

    def on(role: str, kind: str, begin: Callable[[str], None], end: Callable[[str], None]) -> Fault:
        def mend() -> None:
            end(getattr(pair, role))
            pair.wait_for_standby()

        return Fault("postgres", f"{role} {kind}", lambda: begin(getattr(pair, role)), mend)

    def fail_over() -> None:
        pair.fail_over()
        servers.up(pair.standby)
        pair.wait_for_standby()

    def roll() -> None:
        for node in (pair.standby, pair.primary):
            servers.down(node)
            servers.up(node)

    return [
        Fault("postgres", "failover", lambda: servers.kill(pair.primary), fail_over),
        Fault("postgres", "failover from a frozen primary", lambda: servers.stall(pair.primary), fail_over),
        Fault("postgres", "rolling restart", roll, pair.wait_for_standby),
        on("primary", "crash", servers.kill, servers.up),
        on("primary", "stall", servers.stall, servers.resume),
        on("standby", "crash", servers.kill, servers.up),
        *service_faults("pgbouncer", servers),
    ]
