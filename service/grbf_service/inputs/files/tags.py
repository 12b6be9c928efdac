"""Files with one reading to a row."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import pandas as pd

from grbf_service import config
from grbf_service.inputs.assembler import Assembler, Sample
from grbf_service.inputs.files.chunks import Chunk, Gaps
from grbf_service.inputs.files.options import ReadOptions
from grbf_service.inputs.tag_pattern import TagPattern

BLOCK = 50_000  # readings

Reading = tuple[float, str, str, float | None]  # time, key, feature, value


def assemble(chunks: Iterable[Chunk], options: ReadOptions, gaps: Gaps, is_live: bool) -> Iterator[Chunk]:
    assembler = Assembler(
        config.seconds(options.interval) if options.interval else None, config.seconds(options.max_age)
    )
    blocks = _readings(chunks, options, gaps)
    for block in blocks if is_live else _in_order(blocks):
        samples: list[Sample] = []
        for time, key, feature, value in block:
            samples += assembler.add(key, feature, time, np.nan if value is None else value)
            if len(samples) > BLOCK:
                yield from _as_chunks(samples)
                samples = []
        yield from _as_chunks(samples)
    yield from _as_chunks(assembler.finish())
    gaps.other += assembler.oddities


def _readings(chunks: Iterable[Chunk], options: ReadOptions, gaps: Gaps) -> Iterator[list[Reading]]:
    pattern = TagPattern(options.tags or "{feature}", "")
    for chunk in chunks:
        assert chunk.tags is not None and chunk.times is not None
        block: list[Reading] = []
        columns = chunk.times.tolist(), chunk.tags, chunk.key_numbers.tolist(), chunk.values[:, 0].tolist()
        for time, tag, key, value in zip(*columns, strict=True):
            if found := tag and pattern.split(tag):
                block.append((time, found[0] or chunk.keys[key], found[1], value))
            else:
                cause = f"readings of {tag!r}" if len(gaps.other) < 20 else "readings of other tags"
                gaps.other[f"{cause} were left out: the tag does not match --tags"] += 1
        yield block


def _in_order(blocks: Iterable[list[Reading]]) -> Iterator[list[Reading]]:
    """Historians often export tag by tag. SQLite sorts them by time, in a temporary file."""
    with closing(sqlite3.connect("", check_same_thread=False)) as spill:
        spill.execute("CREATE TABLE readings (time REAL, key TEXT, feature TEXT, value REAL)")
        for block in blocks:
            spill.executemany("INSERT INTO readings VALUES (?, ?, ?, ?)", block)
        ordered = spill.execute("SELECT * FROM readings ORDER BY time, rowid")
        while block := ordered.fetchmany(BLOCK):
            yield block


def _as_chunks(samples: list[Sample]) -> Iterator[Chunk]:
    """One chunk for each key, since keys need not share features."""
    by_key: dict[str, list[Sample]] = {}
    for sample in samples:
        by_key.setdefault(sample.key, []).append(sample)
    for key, own in by_key.items():
        frame, times = pd.DataFrame([sample.x for sample in own]), np.array([sample.time for sample in own])
        yield Chunk(list(frame.columns), frame.to_numpy(float), [key], np.zeros(len(own), np.int64), times, None)
