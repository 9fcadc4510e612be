"""What `ci/bench` runs: the `BENCHMARKS` of each module here."""

from pathlib import Path

# The peers' sides of the benchmarks, each run in its peer's own environment.
PEERS = Path(__file__).parent / "peers"
