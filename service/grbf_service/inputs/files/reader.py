"""Many files, or a pipe, as one stream of chunks."""

import csv
import io
import itertools
import pickle
import queue
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from grbf_service.errors import ServiceError
from grbf_service.inputs.files import formats, tags
from grbf_service.inputs.files.chunks import Chunk, Gaps
from grbf_service.inputs.files.converter import Converter
from grbf_service.inputs.files.options import ReadOptions

PIPE = Path("-")


class Reader:
    """`tell` is given lines about how each file was read, unless the file before was read the same way."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions, tell: Callable[[list[str]], None]) -> None:
        self._paths = paths
        self._options = options
        self._tell = tell
        self.key = options.name or ("stream" if paths[0] == PIPE else paths[0].name.partition(".")[0] or "stream")
        self.gaps = Gaps()
        self.size = sum(path.stat().st_size for path in paths) if all(map(Path.is_file, paths)) else None
        self.done = 0  # bytes

    def __iter__(self) -> Iterator[Chunk]:
        """The next chunk is read on another thread while the caller works on this one."""
        ready: queue.Queue[Chunk | BaseException | None] = queue.Queue(2)

        def read() -> None:
            try:
                for chunk in self._samples():
                    ready.put(chunk)
                ready.put(None)
            except BaseException as error:
                ready.put(error)

        threading.Thread(target=read, daemon=True).start()
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item

    def _samples(self) -> Iterator[Chunk]:
        for has_tags, chunks in itertools.groupby(self._chunks(), lambda chunk: chunk.tags is not None):
            run: Iterator[Chunk] = chunks
            yield from tags.assemble(run, self._options, self.gaps, self.size is None) if has_tags else run

    def _chunks(self) -> Iterator[Chunk]:
        told: list[str] = []
        for place, path in enumerate(self._paths):
            for chunk in self._oldest_first(self._file(path, told)):
                chunk.file = place
                yield chunk

    def _oldest_first(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """A file that has its newest row first is turned round, through a temporary one."""
        first = list(itertools.islice(chunks, 1))
        if not (first and first[0].is_newest_first):
            yield from itertools.chain(first, chunks)
            return
        self._tell(["  the newest row comes first, so the rows are read from the end"])
        with tempfile.TemporaryFile() as spill:
            places = []
            for chunk in itertools.chain(first, chunks):
                places.append(spill.tell())
                pickle.dump(chunk.reversed(), spill)
            for place in reversed(places):
                spill.seek(place)
                yield pickle.load(spill)

    def _file(self, path: Path, told: list[str]) -> Iterator[Chunk]:
        converter, before = Converter(self._options, self.key, self.gaps), self.done
        try:
            with _open(path) as stream:
                for part in formats.parts(stream, self._options):
                    if (lines := [*part.notes, *part.roles.describe()]) != told:
                        told[:] = lines
                        self._tell([f"Reading {_name(path)}", *(f"  {line}" for line in lines)])
                    self.done = before + stream.tell() if stream.seekable() else 0
                    if len(chunk := converter.convert(part)):
                        yield chunk
        except OSError as error:
            raise ServiceError(f"cannot read {_name(path)}: {error.strerror or error}") from None
        except (ServiceError, csv.Error) as error:
            raise ServiceError(f"{_name(path)}: {error}") from None


def _name(path: Path) -> str:
    return "standard input" if path == PIPE else str(path)


def _open(path: Path) -> io.BufferedReader:
    return open(sys.stdin.fileno(), "rb", closefd=False) if path == PIPE else path.open("rb")
