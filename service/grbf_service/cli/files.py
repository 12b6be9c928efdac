"""The verbs that read files."""

import contextlib
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from grbf_client import Client
from grbf_service import config
from grbf_service.cli import flags, show
from grbf_service.engine import wording
from grbf_service.errors import ServiceError
from grbf_service.inputs.files.options import ReadOptions
from grbf_wire.settings import Settings

if TYPE_CHECKING:
    from grbf_service.inputs.files.reader import Reader
    from grbf_service.replay.job import Job

MOST_SHOWN = 20  # keys in a summary


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=flags.INPUT)
@click.option("--out", type=flags.FILE, help="Write a CSV line for each row.")
@click.option("--report", type=flags.FILE, help="Write one HTML page with charts.")
@click.option("--state", "folder", type=flags.FOLDER, help="Keep the models, for `grbf serve` to carry on from.")
@click.option("--healthy", multiple=True, metavar="FROM..TO", help="Learn normal from these dates, not a warm-up.")
@click.option("--incidents", type=flags.INPUT, help="Judge the alerts against a CSV of start, end and key.")
@click.option("--lead", default="1d", show_default=True, help="How early an alert may be for its incident.")
@flags.settings
@flags.reading
def replay(
    paths: tuple[Path, ...],
    out: Path | None,
    report: Path | None,
    folder: Path | None,
    healthy: tuple[str, ...],
    incidents: Path | None,
    lead: str,
    layers: list[tuple[str, Settings]],
    reading: ReadOptions,
) -> None:
    """Run the daemon's engine on logs: CSV, TSV, JSON Lines or Parquet, gzipped or not. `-` is standard input."""
    from grbf_service.inputs.files.periods import healthy_range, read_incidents
    from grbf_service.replay import incidents as backtest
    from grbf_service.replay.job import Job

    _check_outputs([path for path in (out, report) if path], [*paths, *([incidents] if incidents else [])])
    listed, window = read_incidents(incidents, reading) if incidents else [], config.seconds(lead)
    ranges = [healthy_range(text, reading.timezone) for text in healthy]
    job = Job(layers, ranges, folder, out, bool(report), bool(incidents), has_several_files=len(paths) > 1)
    with _read(paths, reading) as (reader, advance):
        answers = job.run(reader, show.event, advance)
    notes = _summary(job, answers.accuracy)
    verdicts = backtest.table(job.trials, listed, window) if incidents else []
    show.line()
    if len(job.statuses) > 1:
        show.fleet(job.statuses[:MOST_SHOWN])
    for note in notes:
        show.line(note)
    if verdicts:
        show.table(verdicts[0], verdicts[1:])
    if report:
        from grbf_service.report import page

        title, alerts = "Replay of " + wording.listed([path.name for path in paths]), list(job.alerts.values())
        notes += reader.gaps.describe()
        report.write_text(
            page.render(title, job.statuses, job.traces, alerts, answers.confusion, notes, verdicts), "utf-8"
        )
    for what, path in (("Answers", out), ("Report", report), ("State", folder)):
        if path:
            show.line(f"{what}: {path}")


@click.command()
@click.argument("paths", metavar="[FILE]...", nargs=-1, type=flags.INPUT)
@click.option("--backfill", is_flag=True, help="These are old samples: their alerts page nobody.")
@flags.connection
@flags.reading
def publish(paths: tuple[Path, ...], backfill: bool, to: dict[str, Any], reading: ReadOptions) -> None:
    """Send files, or standard input, to the daemon."""
    counts: Counter[str] = Counter()
    run = uuid.uuid4().hex
    with Client(**to) as client, _read(paths or (Path("-"),), reading) as (reader, advance):
        for chunk in reader:
            for key, places in chunk.by_key():
                labels, times = (None if column is None else column[places] for column in (chunk.labels, chunk.times))
                rows, source = chunk.values[places], f"{run}/{chunk.file}"
                client.publish_many(key, rows, chunk.features, labels, times, backfill=backfill, source=source)
                counts[key] += len(rows)
            client.flush()
            advance()
    show.line(f"Published {counts.total() - client.skipped:,} samples for {wording.listed(list(counts))}.")
    if client.skipped:
        show.line(_skipped(client.skipped))


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=flags.INPUT)
@click.option("--out", type=flags.FILE, default="figures.png", show_default=True, help="The picture to write.")
@click.option("--neurons", type=click.IntRange(1), help="M.  [default: one for each 100 samples]")
@flags.reading
def figures(paths: tuple[Path, ...], out: Path, neurons: int | None, reading: ReadOptions) -> None:
    """Draw the paper's Figures 5 to 8 for a labelled file, and compare its four networks.

    They are trained on the first half of the rows, and tested on the second.
    """
    from grbf_service.report import paper

    _check_outputs([out], list(paths))
    with _read(paths, reading) as (reader, _):
        chunks = list(reader)
    halves = paper.halves(chunks)
    paper.draw(halves, neurons, out)
    rows = [
        [name, f"{train:.1%}", f"{test:.1%}", f"{time:.1f} s"]
        for name, train, test, time in paper.compare(halves, neurons)
    ]
    show.table(["network", "train", "test", "training time"], rows)
    show.line(f"Figures: {out}")


@contextlib.contextmanager
def _read(paths: tuple[Path, ...], options: ReadOptions) -> Iterator[tuple[Reader, Callable[[], None]]]:
    """Yields the reader, and a function that moves the progress bar."""
    from tqdm import tqdm

    from grbf_service.inputs.files.reader import Reader

    def tell(lines: list[str]) -> None:
        for text in lines:
            show.line(text)

    def advance() -> None:
        bar.update(reader.done - bar.n)

    reader = Reader(paths, options, tell)
    with tqdm(total=reader.size, unit="B", unit_scale=True, delay=2, leave=False, disable=None) as bar:
        yield reader, advance
    tell(reader.gaps.describe())
    if not any(reader.gaps.has_values.values()):
        raise ServiceError("no numbers were found: check the file, or give --delimiter")


def _check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    for output in outputs:
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise ServiceError(f"{output} is an input, and would be overwritten: choose another name")
        if not output.parent.is_dir():
            raise ServiceError(f"there is no folder {output.parent} to write {output.name} in: make it first")


def _skipped(count: int) -> str:
    return f"Skipped {count:,} rows that were already held, with the same time and values."


def _summary(job: Job, accuracy: float | None) -> list[str]:
    kinds = Counter("provisional" if alert.provisional else alert.kind for alert in job.alerts.values())
    alerts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items()) or "none"
    keys = f"{len(job.statuses):,} keys" if len(job.statuses) != 1 else f"the key {job.statuses[0].key}"
    notes = [f"{job.rows:,} rows for {keys}. Alerts: {alerts}."]
    if job.watched:
        shares = job.in_alert / job.watched, job.standing / job.watched
        notes.append(
            "After the warm-up: {:.1%} of the time in alert, and {:.1%} with a standing change.".format(*shares)
        )
    if job.skipped:
        notes.append(_skipped(job.skipped))
    if accuracy is not None:
        notes.append(f"Accuracy: {accuracy:.2%}, with each labelled row scored before it was learned.")
    if odd := sum(status.odd_times for status in job.statuses):
        notes.append(f"Times that ran backwards, jumped or stuck: {odd:,}.")
    if lacking := next((status for status in job.statuses if status.unmatched), None):
        notes.append(f"A setting had no effect: {show.unmatched(lacking, lacking.unmatched)}.")
    if young := [status for status in job.statuses if status.stage != "watching"]:
        notes.append(
            f"The warm-up of {young[0].key} is only {young[0].progress:.1%} done, so alerts are provisional."
            f" Say how much of the log is healthy, as in --warm-up {max(young[0].samples // 3, 16)} or --warm-up 2d."
        )
    return notes
