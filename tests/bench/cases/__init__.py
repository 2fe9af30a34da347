"""A case is a function of the lab that yields rows. Its docstring is its line in `--help`."""

from collections.abc import Callable, Iterable

from ..lab import Lab
from ..results import Row
from .backlog import backlog
from .contention import contention
from .contents import contents
from .distance import distance
from .fill import fill
from .following import following
from .growth import growth
from .huge_directory import huge_directory
from .loss_check import loss_check
from .mirroring import mirroring
from .outgrown import outgrown
from .scanning import scanning
from .second_pass import second_pass
from .takedowns import takedowns
from .throughput import throughput
from .verifying import verifying

CASES: dict[str, Callable[[Lab], Iterable[Row]]] = {
    "throughput": throughput,
    "growth": growth,
    "fill": fill,
    "outgrown": outgrown,
    "second-pass": second_pass,
    "verifying": verifying,
    "scanning": scanning,
    "loss-check": loss_check,
    "takedowns": takedowns,
    "contents": contents,
    "distance": distance,
    "contention": contention,
    "following": following,
    "backlog": backlog,
    "huge-directory": huge_directory,
    "mirroring": mirroring,
}
