"""The verbs that ask the daemon, and change nothing."""

import contextlib
from pathlib import Path
from typing import Any

import click
import msgspec

from grbf_client import Alert, Client, Refused, Subscriber
from grbf_service.cli import flags, show
from grbf_service.engine.wording import when

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


@click.command()
@click.argument("keys", default="*")
@click.option("--results", is_flag=True, help="Print each sample's label and novelty too.")
@click.option("--after", type=click.IntRange(0), help="Start past this offset of the alert log; 0 for all of it.")
@json_flag
@flags.connection
def watch(keys: str, results: bool, after: int | None, as_json: bool, to: dict[str, Any]) -> None:
    """Print the open alerts, and then each event as it happens."""
    with Subscriber(**to, keys=keys, after=after, results=results) as events, contextlib.suppress(KeyboardInterrupt):
        if after is None:
            with Client(**to) as client:
                for alert in reversed(client.alerts(keys, 1000)):
                    if alert.is_open:
                        (show.as_json if as_json else show.event)(alert)
        click.echo(f"Watching {to['address']}. Press Ctrl-C to stop.", err=True)
        for event in events:
            if as_json:
                show.as_json(event)
            elif isinstance(event, Alert):
                show.event(event)
            else:
                show.result(event)


@click.command()
@click.argument("keys", default="*")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="How many keys to list.")
@json_flag
@flags.connection
def status(keys: str, limit: int, as_json: bool, to: dict[str, Any]) -> None:
    """List the keys, those that need attention first; or describe one."""
    with Client(**to) as client:
        found = client.statuses(keys, limit + 1)
    if as_json:
        for each in found[:limit]:
            show.as_json(each)
    elif not found:
        show.line("The daemon has no keys yet. Send it samples with `grbf publish FILE`.")
    elif found[0].key == keys:
        show.key(found[0])
    else:
        show.fleet(found[:limit])
        if len(found) > limit:
            show.line("There are more: raise --limit, or give a pattern.")


@click.command()
@click.argument("keys", default="*")
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True, help="How many to list.")
@json_flag
@flags.connection
def alerts(keys: str, limit: int, as_json: bool, to: dict[str, Any]) -> None:
    """List past and open alerts, newest first."""

    def row(alert: Alert) -> list[str]:
        opened = "" if alert.opened_time is None else when(alert.opened_time)
        state = "open" if alert.is_open else "closed"
        return [alert.id, opened, state, f"{alert.kind} ({show.marks(alert)})", alert.message]

    with Client(**to) as client:
        found = client.alerts(keys, limit)
    for alert in found if as_json else ():
        show.as_json(alert)
    if not as_json:
        show.table(["alert", "opened (UTC)", "state", "kind", "why"], map(row, found))


@click.command()
@click.argument("subject", metavar="KEY_OR_ALERT")
@click.option("--out", type=flags.FILE, default="report.html", show_default=True, help="The page to write.")
@flags.connection
def report(subject: str, out: Path, to: dict[str, Any]) -> None:
    """Write an HTML page with charts of a key's latest samples, or of those around an alert."""
    from grbf_service.report import page

    with Client(**to) as client:
        is_alert = is_alert_id(client, subject)
        history = client.history(alert=subject) if is_alert else client.history(subject)
        title = f"Alert {subject}" if is_alert else "The latest samples"
        out.write_text(page.of_history(title, client.status(history.key), history), "utf-8")
    show.line(f"Report: {out}")


@click.command()
@click.argument("key")
@flags.connection
def settings(key: str, to: dict[str, Any]) -> None:
    """Print the settings in force for a key."""
    with Client(**to) as client:
        show.table(["setting", "value"], msgspec.to_builtins(client.settings(key)).items())


@click.command()
@click.argument("key")
@flags.connection
def versions(key: str, to: dict[str, Any]) -> None:
    """List the saved models that a key can be rolled back to."""
    with Client(**to) as client:
        rows = [[each.number, when(each.saved), f"{each.samples:,}", each.reason] for each in client.versions(key)]
    show.table(["version", "saved (UTC)", "samples", "why"], rows)


def is_alert_id(client: Client, subject: str) -> bool:
    """Alerts' ids have an `@`, which a key may have too."""
    if "@" not in subject:
        return False
    with contextlib.suppress(Refused):
        client.status(subject)
        return False
    return True


COMMANDS = (watch, status, alerts, report, settings, versions)
