"""Prints the seconds that each of onionbalance's operations takes.

Usage: python_peer.py SECONDS BACKEND FRONTEND SOCKET. The samples are in the form that arti-peer reads, and SOCKET is a
control port that serves a directory.
"""

import logging
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from onionbalance.hs_v3 import consensus, descriptor, hashring, stem_controller
from onionbalance.hs_v3.onionbalance import my_onionbalance


def report(name: str, seconds: float, work: Callable[[], object]) -> None:
    """Counts CPU time, so that a wait for the control port is left out."""
    start = time.monotonic()
    times: list[float] = []
    while not times or time.monotonic() - start < seconds:
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    print(name, statistics.median(times))


def load(path: str) -> tuple[str, str]:
    head, text = Path(path).read_text().split("\n", 1)
    return text, head.split()[0]


def main() -> None:
    logging.disable(logging.INFO)
    seconds, backend, frontend = float(sys.argv[1]), load(sys.argv[2]), load(sys.argv[3])
    my_onionbalance.controller = stem_controller.StemController("127.0.0.1", 0, sys.argv[4])
    directory = my_onionbalance.consensus = consensus.Consensus()
    points = descriptor.ReceivedDescriptor(*frontend).get_intro_points()
    assert len(points) == 16
    key = Ed25519PrivateKey.generate()

    def build() -> object:
        blinding = directory.get_blinding_param(key.public_key().public_bytes_raw(), directory.get_time_period_num())
        # Its revision counter takes longer as a period goes on, and less for the second descriptor.
        return descriptor.OBDescriptor(frontend[1], key, blinding, points, False)

    def refresh() -> None:
        directory.refresh()
        for is_first in (True, False):
            assert len(hashring._get_hash_ring_for_descriptor(is_first)) == 4500

    report("verify", seconds, lambda: descriptor.ReceivedDescriptor(*backend))
    # It keeps nothing from one descriptor for the next.
    report("build", seconds, build)
    report("rebuild", seconds, build)
    report("consensus", seconds, refresh)


if __name__ == "__main__":
    main()
