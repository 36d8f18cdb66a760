"""Which files an import covers, and how they are opened."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import zstandard

from minutebook.domain import limits
from minutebook.domain.errors import InvalidArgument, LimitExceeded
from minutebook.formats.base import UUID, stem

_SUFFIXES = (".jsonl", ".jsonl.zst")
# Reads are small because 1 KB of zstd can expand to 32 MB, all held in memory at once.
_COMPRESSED_READ_BYTES = 1024
_PLAUSIBLE_RATIO = 1000


@dataclass
class Found:
    """A file to import. `named` means that the user gave its path, so it must be a transcript."""

    path: Path
    named: bool = False
    side_files: list[Path] = field(default_factory=list)
    skipped: str = ""
    failed: str = ""


def discover(paths: Iterable[Path]) -> list[Found]:
    """Lists each file under the paths once. Older files come first, so originals precede copies."""
    found: dict[Path, Found] = {}
    for given in paths:
        path = Path(os.path.abspath(given))
        if path.is_dir():
            _walk(path, found)
        elif not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            found[path] = Found(path, failed=problem)
        else:
            found[path] = Found(path, named=True)
            for side in _side_paths(path):
                if side.is_dir():
                    _walk(side, found)
                elif side.is_file():
                    found.setdefault(side, Found(side))
    transcripts = {
        side: item
        for item in found.values()
        if not (item.skipped or item.failed) and (item.named or _may_be_transcript(item.path))
        for side in _side_paths(item.path)
    }
    for item in list(found.values()):
        if not (item.named or item.failed or item.skipped or _may_be_transcript(item.path)):
            holder = next(
                (transcripts[p] for p in (item.path, *item.path.parents) if p in transcripts), None
            )
            if holder and not item.path.is_symlink():
                holder.side_files.append(found.pop(item.path).path)
            else:
                item.skipped = "not named .jsonl or .jsonl.zst"
    return list(found.values())


def source_name(path: Path) -> PurePosixPath:
    """The file's name for export. A subagent's file keeps its place in its parent's folder."""
    parts = (*path.parts[:-1], path.name.removesuffix(".zst"))
    inside = parts.index("subagents", 2) - 1 if "subagents" in parts[2:] else -1
    return PurePosixPath(*parts[inside:])


def open_transcript(path: Path) -> BinaryIO:
    file = path.open("rb")
    return io.BufferedReader(_Unpacking(file)) if path.suffix.lower() == ".zst" else file


def _may_be_transcript(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.parent.name != "tool-results"


def _side_paths(path: Path) -> list[Path]:
    """Claude Code keeps large outputs and subagents in a folder named after the session."""
    folder, meta = path.parent / stem(path), path.parent / f"{stem(path)}.meta.json"
    if UUID.fullmatch(folder.name):
        return [meta, folder]
    return [meta, folder / "tool-results", folder / "subagents"]


def _walk(root: Path, found: dict[Path, Found]) -> None:
    def unreadable(error: OSError) -> None:
        found[Path(error.filename)] = Found(Path(error.filename), failed=error.strerror or "")

    for folder, folders, names in os.walk(root, onerror=unreadable):
        folders.sort()
        for link in filter(Path.is_symlink, (Path(folder, name) for name in folders)):
            found.setdefault(link, Found(link, skipped="a link to a folder, which is not followed"))
        for path in sorted((Path(folder, name) for name in names), key=_age):
            found.setdefault(
                path, Found(path, skipped="" if path.is_file() else "not a regular file")
            )


def _age(path: Path) -> tuple[float, str]:
    try:
        return path.stat().st_mtime, path.name
    except OSError:
        return 0, path.name


class _Unpacking(io.RawIOBase):
    """Decompresses zstd. The library's own reader mistakes a truncated file for a complete one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._chunks = _within_limits(self._unpack(), os.fstat(file.fileno()).st_size)
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()

    def _unpack(self) -> Iterator[bytes]:
        frame, data = None, b""
        while data := data or self._file.read(_COMPRESSED_READ_BYTES):
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            try:
                if unpacked := frame.decompress(data):
                    yield unpacked
            except zstandard.ZstdError:
                raise InvalidArgument("It is not valid zstd data.") from None
            frame, data = (None, frame.unused_data) if frame.eof else (frame, b"")
        if frame:
            raise InvalidArgument("Its zstd data is cut short.")


def _within_limits(chunks: Iterator[bytes], packed_bytes: int) -> Iterator[bytes]:
    """Stops decompression bombs: at one event per line, a tiny file could take days to import."""
    size = lines = 0
    for chunk in chunks:
        size, lines = size + len(chunk), lines + chunk.count(b"\n")
        for limit, excess in (
            (limits.UNPACKED_BYTES, size - _PLAUSIBLE_RATIO * packed_bytes),
            (limits.UNPACKED_LINES, lines - packed_bytes),
        ):
            if excess > limit.value:
                raise LimitExceeded(
                    f"It unpacks to more than the limit {limit.name} allows a file of its size. "
                    "If you trust it, unpack it and import that.",
                    limit=limit.name,
                    maximum=limit.value,
                    actual=excess,
                )
        yield chunk
