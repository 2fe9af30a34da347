"""What a worker serves on `replayer.http`."""

from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener


def get(address: str, path: str) -> tuple[int, str]:
    try:
        with build_opener(ProxyHandler({})).open(f"http://{address}{path}", timeout=60) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()
