"""`python -m harness.references CONFIG SWHID...` prints the edges to these, as the reference reads."""

import json
import sys

from swh.model.swhids import ExtendedSWHID
from swh.storage import get_storage

from .storages.postgresql import NO_TIMEOUTS


def main() -> None:
    config = json.loads(sys.argv[1])
    if config["cls"] == "postgresql":
        config["query_options"] = NO_TIMEOUTS
    storage = get_storage(**config)
    for target in sys.argv[2:]:
        for source in storage.object_find_recent_references(ExtendedSWHID.from_string(target), 1000):
            print(source, target)


if __name__ == "__main__":
    main()
