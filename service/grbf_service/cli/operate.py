"""An operator's verbs."""

from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click
import msgspec

from grbf_client import Client
from grbf_service import config
from grbf_service.cli import flags, show
from grbf_service.engine.wording import listed
from grbf_service.errors import ServiceError
from grbf_service.private import write_private
from grbf_wire.replies import Done
from grbf_wire.requests import Action


@click.command()
@click.argument("subject", metavar="ALERT_OR_KEY")
@click.argument("name", required=False)
@click.option("--normal", is_flag=True, help="This is no fault: stop alerting on it.")
@click.option("--samples", metavar="N[..M]", help="Label a key's samples by number.")
@click.option("--since", metavar="TIME", help="Label a key's samples from this time (2024-03-01T14:00) ...")
@click.option("--until", metavar="TIME", help="... up to this one.")
@click.option("--also", metavar="PATTERN", help="Teach the same to these keys.")
@flags.timezone
@flags.connection
def label(
    subject: str,
    name: str | None,
    normal: bool,
    samples: str | None,
    since: str | None,
    until: str | None,
    also: str | None,
    timezone: str,
    to: dict[str, Any],
) -> None:
    """Name an alert, samples or a range of times as a fault, or mark it normal.

    \b
      grbf label pump-1@5120 'bearing wear' --also 'pump-*'
      grbf label pump-1@9001 --normal
      grbf label pump-1 cavitation --since 2024-03-01T14:00 --until 2024-03-01T15:30
    """
    first, _, last = (samples or "").partition("..")
    if samples is not None and not (first.isdecimal() and (last or first).isdecimal()):
        raise ServiceError(f"{samples!r} is not a sample's number, or a range such as 1200..1450")
    where: dict[str, Any] = {"alert": subject}
    if samples or since or until or "@" not in subject:
        where = {"key": subject, "since": _time(since, timezone), "until": _time(until, timezone)}
        where["samples"] = (int(first), int(last or first)) if samples else None
    with Client(**to) as client:
        done = client.label(name, normal=normal, also=also, **where)
    show.line(f"Taught {listed(done.keys)} from {done.samples:,} samples. `grbf undo {done.teaching}` takes it back.")


@click.command()
@click.argument("keys")
@click.option("--feature", metavar="NAME", help="Only this feature, or those that match this pattern.")
@flags.connection
def accept(keys: str, feature: str | None, to: dict[str, Any]) -> None:
    """Take the present behaviour as normal from now on: after a new sensor, set point or overhaul.

    The named faults are kept, and the other features stay watched. KEYS is a key or a pattern.
    """
    with Client(**to) as client:
        done = client.accept(keys, feature)
    show.line(
        f"Accepted {feature or 'all features'} of {listed(done.keys)}. `grbf undo {done.teaching}` takes it back."
    )


@click.command()
@click.argument("teaching", type=click.IntRange(1), required=False)
@flags.connection
def undo(teaching: int | None, to: dict[str, Any]) -> None:
    """Take back a label or an acceptance, by default the latest."""
    with Client(**to) as client:
        done = client.undo(teaching)
    _say(f"Undid teaching {done.teaching} on", done)


@click.command()
@click.argument("alert")
@flags.connection
def ack(alert: str, to: dict[str, Any]) -> None:
    """Acknowledge an open alert, so that it stops paging until it gets worse."""
    with Client(**to) as client:
        _say("Acknowledged the alert of", client.acknowledge(alert))


@click.command("set")
@click.argument("keys")
@click.argument("changes", metavar="NAME=VALUE...", nargs=-1)
@click.option("--feature", metavar="NAME", help="Change the settings of this feature, or pattern.")
@click.option("--reset", is_flag=True, help="Drop all that was set for this key or pattern.")
@flags.connection
def configure(keys: str, changes: tuple[str, ...], feature: str | None, reset: bool, to: dict[str, Any]) -> None:
    """Change settings for a key or a pattern, without a restart.

    The settings are warm-up, anneal, false-alerts, fleet-false-alerts, faults, running, settle, silent-after, rule
    and pinned; and for a feature, min, max, min-change, direction (up, down or both), context and ignore.

    \b
      grbf set 'pump-*' false-alerts=1/month 'running=Current > 0.5' settle=2m
      grbf set pump-1 --feature Temperature max=90 min-change=0.5 direction=up
    """
    if reset == bool(changes) or not all("=" in change for change in changes):
        raise ServiceError("give settings as NAME=VALUE, or --reset")
    values: dict[str, Any] = {name.replace("-", "_"): value for name, _, value in (c.partition("=") for c in changes)}
    if "faults" in values:
        values["faults"] = [label for label in values["faults"].split(",") if label]
    settings = flags.as_settings({"features": {feature: values}} if feature else values)
    with Client(**to) as client:
        done = client.configure(keys, **msgspec.to_builtins(settings))
        for status in client.statuses(keys, 3) if done.keys else ():
            if lacking := config.unmatched(settings, status.features):
                show.line(f"Check the name: {show.unmatched(status, lacking)}.", fg="yellow")
    show.line(f"Settings changed for {listed(done.keys) or 'no key yet'}. They hold for later keys that match, too.")


@click.command()
@click.argument("key")
@click.argument("path", metavar="FILE", type=flags.FILE)
@flags.connection
def export(key: str, path: Path, to: dict[str, Any]) -> None:
    """Write a key's model to a new file."""
    with Client(**to) as client:
        model = client.export_model(key)
    write_private(path, model)
    show.line(f"Wrote {path} ({len(model):,} bytes).")


@click.command("import")
@click.argument("key")
@click.argument("path", metavar="[FILE]", type=flags.FILE, required=False)
@click.option("--from", "source", metavar="KEY", help="Start from another key's model, in place of a file.")
@flags.connection
def import_(key: str, path: Path | None, source: str | None, to: dict[str, Any]) -> None:
    """Give a key an exported model, or another key's. Its old one is saved for rollback."""
    if (path is None) == (source is None):
        raise ServiceError("give either a file from `grbf export`, or --from KEY")
    with Client(**to) as client:
        done = client.import_model(key, path.read_bytes()) if path else client.copy_model(str(source), key)
    _say("Imported into", done)


def _control(action: Action, past: str, text: str, *extras: flags.Decorator) -> click.Command:
    @flags.connection
    def verb(keys: str, to: dict[str, Any], **options: Any) -> None:
        with Client(**to) as client:
            _say(past, client.control(action, keys, **options))
            if action == "rollback":
                show.fleet(client.statuses(keys, 10))

    for extra in extras:
        extra(verb)
    return click.command(action, help=f"{text}\n\nKEYS is a key or a pattern.")(click.argument("keys")(verb))


def _say(past: str, done: Done) -> None:
    show.line(f"{past} {listed(done.keys) or 'no key'}.")


def _time(text: str | None, timezone: str) -> float | None:
    if text is None:
        return None
    try:
        if text.replace(".", "", 1).isdecimal():
            return float(text)
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or ZoneInfo(timezone)).timestamp()
    except ValueError, KeyError, OSError:
        raise ServiceError(f"{text!r} in {timezone} is not a time: write it like 2024-03-01T14:00") from None


_span = click.option("--for", "span", metavar="SPAN", help="Such as 4h.  [default: until you undo it]")
_version = click.option("--to", "version", type=click.IntRange(1), help="A number from `grbf versions`.")
_keep = click.option("--keep-faults", is_flag=True, help="Go on recognising the faults that were named.")
_confirm = click.confirmation_option(prompt="This removes their models and samples for good. Go on?")

COMMANDS = (
    label,
    accept,
    undo,
    ack,
    configure,
    _control("end-warm-up", "Now watching", "End the warm-up now, and start watching."),
    _control("mute", "Muted", "Page nobody about these keys.", _span),
    _control("unmute", "Unmuted", "Page about these keys again."),
    _control("freeze", "Froze", "Stop these keys from learning.", _span),
    _control("unfreeze", "Unfroze", "Let these keys learn again."),
    _control(
        "reanneal", "Re-annealing", "Learn what is normal afresh. `grbf rollback` brings the old model back.", _keep
    ),
    _control("save", "Saved a version of", "Save the models as versions to roll back to."),
    _control(
        "rollback", "Rolled back", "Go back to a saved model: by default the last that a command saved.", _version
    ),
    export,
    import_,
    _control("delete", "Deleted", "Remove keys with their models, versions and samples.", _confirm),
)
