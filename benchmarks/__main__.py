"""Prints each figure beside its target. Arguments name the benchmarks to run; all by default."""

import asyncio
import compileall
import os
import pkgutil
import platform
import sqlite3
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import minutebook
from benchmarks.figures import Figure

# Each benchmark is imported only when it is run, since the agent frameworks take seconds to load.
BENCHMARKS = {
    "peers": "comparing:comparing",
    "watch": "watching:watching",
    "refusals": "refusing:refusing",
    "scale": "scaling:scaling",
    "questions": "questions:asking",
    "soak": "soaking:soaking",
    "import": "imports:importing",
    "collectors": "collectors:collecting",
    "append": "embedded:appending",
    "start": "embedded:starting",
    "verify": "verifying:verifying",
    "schedules": "scheduling:scheduling",
    "console": "console:browsing",
    "langgraph": "checkpointing:checkpointing",
    "lock": "log_lock:measured",
    "cluster": "cluster:clustered",
}


def show(figure: Figure) -> None:
    verdict = figure.target and f"{'met' if figure.met else 'MISSED'}: {figure.target}"
    print(f"{figure.what:<42}{figure.measured:<28}{verdict}".rstrip(), flush=True)


async def show_each(figures: AsyncIterator[Figure]) -> None:
    async for figure in figures:
        show(figure)


def main() -> None:
    if unknown := [name for name in sys.argv[1:] if name not in BENCHMARKS]:
        sys.exit(f"There is no benchmark {unknown[0]!r}. Choose from: {', '.join(BENCHMARKS)}.")
    for name in [name for name in os.environ if name.startswith("MINUTEBOOK_")]:
        del os.environ[name]
    # One benchmark uses grpcio here, and its fork handlers would abort PostgreSQL's launch.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # Compile the package, as installing it would, so that no benchmark includes that time.
    compileall.compile_dir(Path(minutebook.__file__).parent, quiet=1)
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"{os.cpu_count()} cores, {platform.machine()}, {versions}")
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            figures = pkgutil.resolve_name(f"benchmarks.{BENCHMARKS[name]}")(Path(scratch))
            if isinstance(figures, AsyncIterator):
                asyncio.run(show_each(figures))
            else:
                for figure in figures:
                    show(figure)


main()
