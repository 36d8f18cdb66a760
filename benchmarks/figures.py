from typing import NamedTuple

from benchmarks.memory import resident_mb
from infra.cluster import Node

MOST_SERVER_MB = 500


class Figure(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool = True


def peak_memory(*nodes: Node) -> Figure:
    """Of the one that has held the most at any time since it started."""
    peak = max(resident_mb(node.pid, peak=True) for node in nodes)
    target = f"under {MOST_SERVER_MB} MB"
    return Figure("  a server's peak memory", f"{peak:.0f} MB", target, peak < MOST_SERVER_MB)
