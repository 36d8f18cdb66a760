"""`minutebook import` on a home with no server, from start to exit, with every read model on."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.corpus import Prose, copy_real_files, write_folder
from benchmarks.embedded import COMMAND
from benchmarks.figures import Figure
from benchmarks.memory import MB, descendants_mb
from minutebook import Client
from minutebook.importers.file_watcher import Changes
from minutebook.importers.importer import Importer

REAL_FILES_SETTING = "BENCHMARK_TRANSCRIPTS"
PUBLIC_SAMPLES = Path(__file__).parents[2] / "shared" / "samples" / "transcripts" / "claude-code"
AGENTSVIEW = Path(sys.executable).with_name("agentsview")
ROUNDS = 3
GROWTHS = 40
MOST_MB = 300
SCANNED_MB = 20
# The product has no setting that turns the scanner off, so the comparison takes its read model out.
WITH_PROJECTIONS = """
from minutebook.cli.main import main
from minutebook.host import store
store.PROJECTIONS = tuple(it for it in store.PROJECTIONS if it.name != {without!r})
main()
"""


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def importing(scratch: Path) -> Iterator[Figure]:
    for number, part in enumerate(
        (_against_agentsview, _scanning, _small_against_large, _following)
    ):
        (folder := scratch / str(number)).mkdir()
        yield from part(folder)
        shutil.rmtree(folder)


def _against_agentsview(scratch: Path) -> Iterator[Figure]:
    samples = Path(os.environ.get(REAL_FILES_SETTING) or PUBLIC_SAMPLES)
    if not any(samples.rglob("*.jsonl")):
        advice = f"set {REAL_FILES_SETTING} to a folder of Claude Code transcripts"
        yield Figure("Import real files", f"NOT RUN, as there are none: {advice}")
        return
    size, files = copy_real_files(samples, folder := scratch / "real", size=50 * MB)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(_import(folder, scratch / "home", files))
        theirs.append(_agentsview_sync(folder, scratch / "agentsview"))
    seconds, peer_seconds = (median(run.seconds for run in runs) for runs in (ours, theirs))
    ratios = [our.seconds / their.seconds for our, their in zip(ours, theirs, strict=True)]
    yield Figure(f"Import {size / MB:.0f} MB of real files ({files:,})", f"{seconds:.1f} s")
    yield Figure("  agentsview sync", f"{peer_seconds:.1f} s")
    yield Figure("  ratio", _spread(ratios), "1.5 or less", median(ratios) <= 1.5)
    yield _peak_memory(ours)


def _scanning(scratch: Path) -> Iterator[Figure]:
    """Compares an import with and without the secret scanner, on real files if there are any."""
    samples, folder = Path(os.environ.get(REAL_FILES_SETTING) or PUBLIC_SAMPLES), scratch / "files"
    if is_real := any(samples.rglob("*.jsonl")):
        size, files = copy_real_files(samples, folder, size=SCANNED_MB * MB)
    else:
        size, files = write_folder(folder, files=SCANNED_MB, file_bytes=MB)[0], SCANNED_MB

    def seconds(without: str) -> float:
        command = [sys.executable, "-c", WITH_PROJECTIONS.format(without=without)]
        return _import(folder, scratch / "home", files, command=command).seconds

    ratios = [seconds(without="") / seconds(without="secrets") for _ in range(ROUNDS)]
    what = f"Scanning {size / MB:.0f} MB of {'real' if is_real else 'generated'} files for secrets"
    yield Figure(f"{what}, over not", _spread(ratios), "1.2 or less", median(ratios) <= 1.2)


def _small_against_large(scratch: Path) -> Iterator[Figure]:
    sizes = {
        files: write_folder(scratch / f"files-{files}", files=files, file_bytes=file_bytes)[0]
        for files, file_bytes in ((100, MB), (9000, 8000))
    }
    runs: dict[int, list[Run]] = {files: [] for files in sizes}
    for _ in range(ROUNDS):
        for files, own in runs.items():
            own.append(_import(scratch / f"files-{files}", scratch / f"home-{files}", files))
    rates = {files: [sizes[files] / MB / run.seconds for run in runs[files]] for files in sizes}
    for files, size in sizes.items():
        folder, home = scratch / f"files-{files}", scratch / f"home-{files}"
        what = f"Import {size / MB:.0f} MB in {files:,} files"
        yield Figure(what, f"{median(rates[files]):.1f} MB/s")
        yield _peak_memory(runs[files])
        stored = sum(file.stat().st_size for file in home.rglob("*") if file.is_file())
        yield Figure("  home on disk", f"{stored / size:.2f} times the files")
        again = _import(folder, home, files, "unchanged")
        yield Figure("  again, with nothing new", f"{again.seconds:.1f} s")
    ratios = [small / large for small, large in zip(rates[9000], rates[100], strict=True)]
    met = median(ratios) >= 2 / 3
    yield Figure("Rate of small files over large", _spread(ratios), "0.67 or more", met)


def _following(scratch: Path) -> Iterator[Figure]:
    """Times the work that `import --follow` does when one line is added to a file."""
    prose, home, paths = Prose(seed=3), scratch / "home", {}
    for size_mb in (1, 100):
        write_folder(scratch / str(size_mb), files=1, file_bytes=size_mb * MB, seed=size_mb)
        [paths[size_mb]] = (scratch / str(size_mb)).iterdir()
    whole = _import(paths[100], home, 1)
    yield Figure("Import 100 MB in one file", f"{100 / whole.seconds:.1f} MB/s")
    yield _peak_memory([whole])

    def status_after_change() -> str:
        [report] = importer.run_all(changes.scan())
        return report.status

    seconds: dict[int, list[float]] = {size_mb: [] for size_mb in paths}
    with Client(home=home) as book:
        importer, changes = Importer(book), Changes(list(paths.values()))
        list(importer.run_all(changes.scan()))
        for _ in range(1 + GROWTHS):
            for size_mb, path in paths.items():
                said = {"role": "user", "content": prose.text(1024)}
                record = {"type": "user", "uuid": prose.id(), "message": said}
                with path.open("a") as file:
                    print(json.dumps(record), file=file)
                started = time.perf_counter()
                if (status := status_after_change()) != "updated":
                    raise RuntimeError(f"A file that grew was reported as {status}.")
                seconds[size_mb].append(time.perf_counter() - started)
        paths[1].write_bytes(paths[1].read_bytes().replace(b"billing", b"payroll", 1) + b"{}\n")
        status = status_after_change()
    short_ms, long_ms = (median(samples[1:]) * 1000 for samples in seconds.values())
    yield Figure("Follow: add a line to a file of 1 MB", f"{short_ms:.1f} ms")
    yield Figure("Follow: add a line to a file of 100 MB", f"{long_ms:.1f} ms")
    yield Figure("  ratio", f"{long_ms / short_ms:.2f}", "1.5 or less", long_ms / short_ms <= 1.5)
    yield Figure("  the first time, which parses the file", f"{seconds[100][0]:.1f} s")
    yield Figure("  a file that is edited as it grows", status, "rewritten", status == "rewritten")


def _import(
    path: Path,
    home: Path,
    files: int,
    status: str = "imported",
    command: Sequence[str] = (COMMAND,),
) -> Run:
    """Imports into a new home, unless the files are expected to be unchanged."""
    if status == "imported":
        shutil.rmtree(home, ignore_errors=True)
    run = _measured([*command, "--home", home, "import", path], dict(os.environ))
    if f": {files:,} {status}." not in run.output or "not advancing" in run.output:
        raise RuntimeError(f"Not every file was {status} and indexed: {run.output[-500:]}")
    return run


def _agentsview_sync(folder: Path, home: Path) -> Run:
    shutil.rmtree(home, ignore_errors=True)
    (home / ".claude").mkdir(parents=True)
    (home / ".claude" / "projects").symlink_to(folder)
    environment = {
        "HOME": str(home),
        "PATH": os.defpath,
        "AGENTSVIEW_NO_DAEMON": "1",
        "AGENTSVIEW_TELEMETRY_ENABLED": "0",
        "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
    }
    run = _measured([AGENTSVIEW, "sync"], environment)
    if not re.search(r"Sync complete: [1-9]", run.output):
        raise RuntimeError(f"agentsview did not read the files: {run.output[-500:]}")
    return run


def _measured(command: list[str | Path], environment: dict[str, str]) -> Run:
    started, peak_mb = time.perf_counter(), 0.0
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        while True:
            try:
                output, _ = process.communicate(timeout=0.5)
                break
            except subprocess.TimeoutExpired:
                peak_mb = max(peak_mb, descendants_mb(os.getpid()))
    if process.returncode:
        raise RuntimeError(f"{command[0]} failed: {output[-500:]}")
    return Run(time.perf_counter() - started, peak_mb, output)


def _peak_memory(runs: list[Run]) -> Figure:
    peak = max(run.peak_mb for run in runs)
    return Figure("  peak memory", f"{peak:.0f} MB", f"under {MOST_MB} MB", 0 < peak < MOST_MB)


def _spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
