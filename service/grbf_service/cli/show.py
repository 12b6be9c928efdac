"""What the verbs print."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click
import msgspec

from grbf_service.engine import wear_wording as wear
from grbf_service.engine.wording import listed, when
from grbf_service.terminal import printable
from grbf_wire.events import Alert, Result
from grbf_wire.replies import Status

_COLOURS = {"info": "blue", "warning": "yellow", "critical": "red"}


def line(text: str = "", **style: Any) -> None:
    wipe = "\r\x1b[K"  # over a progress bar
    click.echo(wipe * sys.stdout.isatty() + click.style(printable(text), **style))


def as_json(value: Any) -> None:
    """On one line, in ASCII."""
    click.echo(json.dumps(json.loads(msgspec.json.encode(value))))


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    cells = [list(headings), *([printable("" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for place, row in enumerate(cells):
        click.secho("  ".join(map(str.ljust, row, widths, strict=True)).rstrip(), bold=place == 0)


def marks(alert: Alert) -> str:
    flags = [name for name in ("provisional", "muted", "backfill", "acknowledged") if getattr(alert, name)]
    return ", ".join(flags if alert.provisional else [alert.severity, *flags])


def event(alert: Alert) -> None:
    place = f"sample {alert.sample:,}" if alert.time is None else when(alert.time)
    if alert.event == "closed":
        lasted = "" if alert.kind == "silent" else f" after {alert.sample - alert.opened_sample:,} samples"
        standing = f", and is now a standing change: {alert.message}" if alert.standing else ""
        line(f"{place}  alert {alert.id} closed{lasted}{standing}", fg="yellow" if standing else "green")
    else:
        heading = f"{place}  alert {alert.id} {alert.event}: {alert.kind} ({marks(alert)})"
        line(f"{heading}: {alert.message}", fg=_COLOURS.get(alert.severity))


def result(found: Result) -> None:
    label = "" if found.label is None else f"{found.label} ({found.confidence:.0%}), "
    line(f"{when(found.time)}  {found.key} sample {found.sample}: {label}novelty {found.novelty:.2f}")


def stage(status: Status) -> str:
    text = status.stage if status.stage == "watching" else f"{status.stage} {status.progress:.0%}"
    flags = {"off": not status.is_running, "muted": status.is_muted, "frozen": status.is_frozen}
    return ", ".join([text, *(name for name, holds in flags.items() if holds)])


def unmatched(status: Status, names: Sequence[str]) -> str:
    if not names:
        return ""
    return f"{status.key} has no feature {' or '.join(map(repr, names))}; it has {', '.join(status.features[:20])}"


def fleet(statuses: Sequence[Status]) -> None:
    def row(status: Status) -> list[Any]:
        alerts = "; ".join(f"{alert.kind} ({marks(alert)}): {alert.message}" for alert in status.alerts)
        accuracy = None if status.accuracy is None else f"{status.accuracy:.1%}"
        facts = [stage(status), f"{status.samples:,}", accuracy, f"{max(status.level, 0):.2f}"]
        return [status.key, *facts, wear.in_brief(status), alerts[:120]]

    table(["key", "stage", "samples", "accuracy", "level", "wear", "open alerts"], map(row, statuses))


def key(status: Status) -> None:
    def counts(found: dict[Any, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in found.items())

    facts = [
        (
            "stage",
            stage(status) + ("" if status.stage == "watching" else "; nobody is paged until the warm-up ends"),
        ),
        (
            "samples",
            f"{status.samples:,}" + ("" if status.time is None else f", the latest at {when(status.time)} UTC"),
        ),
        ("features", ", ".join(status.features)),
        (
            "unwatched",
            status.unwatched and ", ".join(status.unwatched) + " (ignored, or in a warm-up of their own)",
        ),
        ("unused settings", unmatched(status, status.unmatched)),
        ("missing values", counts(status.missing)),
        ("odd times", status.odd_times),
        ("log-likelihood", f"{status.log_likelihood:.1f}, with its threshold at {status.threshold:.1f}"),
        ("level", f"{max(status.level, 0):.2f} (an alert opens above 1)"),
        ("neurons", f"{status.neurons} (σ {status.sigma:.3g}, μ {status.mu:.3g})"),
        ("classes", counts(status.classes)),
        ("accuracy", status.accuracy is not None and f"{status.accuracy:.1%}"),
    ]
    for taught in status.teachings:
        name, kind = "unnamed" if taught.label is None else taught.label, "a fault" if taught.is_fault else "normal"
        text = (
            f"accepted {listed(taught.accepted)}"
            if taught.accepted
            else f"{name}, {kind}, from {taught.samples:,} samples"
        )
        replaced = f"; replaces {', '.join(map(str, taught.replaces))}" if taught.replaces else ""
        facts.append((f"teaching {taught.number}", text + replaced))
    facts += [("standing change", wear.standing(change)) for change in status.standing]
    facts += wear.in_full(status)
    facts += [(f"alert {alert.id}", f"{alert.kind} ({marks(alert)}): {alert.message}") for alert in status.alerts]
    table(["key", printable(status.key)], [fact for fact in facts if fact[1]])
