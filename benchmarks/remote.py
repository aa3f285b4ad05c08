"""100 remote engines behind a slow server on loopback. docs/benchmarks.md has the method and the figures."""

import tempfile
from pathlib import Path

from _measure import TRTDOCTOR, Figures, compare

from tests.support.engines import write_engine
from tests.support.plans import GIB
from tests.support.stores import StoreServer, cloud_environment

ROUNDS = 5
ENGINES, RANKS = 100, 2
DELAY_SECONDS = 0.05


def main(folder: Path) -> None:
    figures = Figures()
    for number in range(ENGINES):
        write_engine(folder / f"store/team-{number // 10}/model-{number}", tp=RANKS, plan={"weights_size": 16 * GIB})
    for kind in ("s3", "gs", "hf", "web"):
        with StoreServer(folder / "store", DELAY_SECONDS) as server:
            argv = [TRTDOCTOR, "check", server.location(kind), "--target", "tgi:3.3.4"]
            run = compare({kind: argv}, ROUNDS, cloud_environment(server.url, folder))[kind]
        sent = server.plan_bytes_sent()
        assert (run.status, len(sent)) == (0, ENGINES * RANKS), run
        figures.show(f"{ENGINES} engines at {DELAY_SECONDS * 1000:.0f} ms a request, {kind}", run.seconds, "s", 5)
        figures.show("  most that the server sent of one plan", max(sent.values()) / ROUNDS / 1024, "KiB", 64)
        figures.show("  requests for each engine", len(server.requests) / ROUNDS / ENGINES, "")
        figures.show("  peak memory", run.peak_mb, "MB", 300)
    figures.exit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
