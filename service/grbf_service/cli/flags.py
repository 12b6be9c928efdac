"""The flags that several verbs share. Each can also come from a GRBF_ variable."""

import functools
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from grbf_service.errors import ServiceError
from grbf_service.inputs.files.options import ReadOptions
from grbf_wire.basics import DEFAULT_PORT
from grbf_wire.settings import GivenSettings, Settings

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE, FOLDER = click.Path(dir_okay=False, path_type=Path), click.Path(file_okay=False, path_type=Path)
INPUT = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
PORT = click.IntRange(1, 65533)


def flag(name: str, *more: str, **options: Any) -> Decorator:
    variable = "GRBF_" + name.partition("/")[0].removeprefix("--").upper().replace("-", "_")
    return click.option(name, *more, envvar=variable, show_default="default" in options, **options)


def _bundle(into: str, make: Callable[..., Any], flags: dict[str, Decorator]) -> Decorator:
    """Add the flags, and pass their values to the verb as one argument."""

    def decorate(verb: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(verb)
        def bundled(**given: Any) -> Any:
            made = make(**{name: given.pop(name) for name in flags})
            return verb(**given, **{into: made})

        for add in reversed(flags.values()):
            add(bundled)
        return bundled

    return decorate


def _connection(address: str | None, port: int, credentials: Path | None, timeout: float | None) -> dict[str, Any]:
    address = address if not address or "://" in address else f"tcp://{address}"
    return {"address": address or f"tcp://127.0.0.1:{port}", "credentials": credentials, "timeout": timeout}


connection = _bundle(
    "to",
    _connection,
    {
        "address": flag("--address", metavar="tcp://HOST:PORT", help="The daemon, if it is on another machine."),
        "port": flag("--port", type=PORT, default=DEFAULT_PORT, help="The daemon's port on this machine."),
        "credentials": flag("--credentials", type=FILE, help="A file from `grbf keygen`."),
        "timeout": flag("--timeout", type=click.FloatRange(0.1), help="Seconds to wait for a silent daemon."),
    },
)


def _delimiter(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    text = "\t" if text in ("tab", "\\t") else text
    if text is not None and (len(text) != 1 or text in '"\r\n' or not text.isascii()):
        raise click.BadParameter("give one character, or `tab`")
    return text


timezone = flag("--timezone", default="UTC", metavar="ZONE", help="The zone of times that name none.")
_TAGS = {
    "tags": flag("--tags", metavar="PATTERN", help="How tags map to keys and features: '{key}.{feature}'."),
    "interval": flag("--interval", metavar="SPAN", help="Make a sample from the tags this often."),
    "max_age": flag("--max-age", default="1h", metavar="SPAN", help="How long a tag's value is held."),
}
tags = _bundle("tagging", ReadOptions, _TAGS)
reading = _bundle(
    "reading",
    ReadOptions,
    {
        "label": click.option("--label", metavar="COL", help="The column of labels.  [default: label]"),
        "time": click.option("--time", metavar="COL", help="The column of times, or DATE,TIME.  [default: found]"),
        "key": click.option("--key", metavar="COL", help="The column that names the machine.  [default: key]"),
        "name": click.option("--as", "name", metavar="KEY", help="The key, with no key column.  [default: file name]"),
        "ignore": click.option("--ignore", multiple=True, metavar="COL,COL", help="Columns to leave out."),
        "timezone": timezone,
        "time_format": flag("--time-format", metavar="FORMAT", help="As '%d/%m/%Y %H:%M'; or s, ms, us, ns, excel."),
        "encoding": flag("--encoding", help="If it is not UTF-8, UTF-16 or cp1252."),
        "delimiter": flag("--delimiter", callback=_delimiter, metavar="CHAR", help="If it is not , ; | or tab."),
        "decimal": flag("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where it is in doubt."),
        "missing": flag("--missing", multiple=True, metavar="N,N", help="Numbers that mean no value, such as -9999."),
        "quality": click.option("--quality", metavar="COL", help="A column that marks whole rows good or bad."),
        "good": flag("--good", multiple=True, default=[",".join(ReadOptions.good)], help="The good qualities."),
        **_TAGS,
    },
)


def as_settings(values: dict[str, Any], source: str = "the settings") -> Settings:
    given = {name.replace("-", "_"): value for name, value in values.items() if value not in (None, ())}
    try:
        return msgspec.convert(given, GivenSettings, strict=False)
    except msgspec.ValidationError as error:
        raise ServiceError(f"{source} cannot be used: {error}; `grbf set --help` lists them") from None


def _read_config(context: click.Context, parameter: click.Parameter, path: Path | None) -> list[tuple[str, Settings]]:
    """The file's top level gives defaults for the flags, and its `keys` tables give settings by pattern."""
    if path is None:
        return []
    try:
        document = {name.replace("-", "_"): value for name, value in tomllib.loads(path.read_text("utf-8-sig")).items()}
        by_pattern = msgspec.convert(document.pop("keys", {}), dict[str, dict[str, Any]])
    except (OSError, UnicodeError, tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise click.BadParameter(f"cannot read {path}: {error}") from None
    by_pattern = {"*": {}} | by_pattern
    by_pattern["*"] |= {name: document.pop(name) for name in ("features", "pinned") if name in document}
    verbs = [getattr(context.find_root().command, "commands", {})[verb] for verb in ("serve", "replay")]
    if unknown := document.keys() - {parameter.name for verb in verbs for parameter in verb.params}:
        raise click.BadParameter(f"{path} has the unknown setting {min(unknown)!r}: see `grbf serve --help`")
    context.default_map = document
    return [(pattern, as_settings(values, f"{path}")) for pattern, values in by_pattern.items()]


def _layers(config: list[tuple[str, Settings]], faults: tuple[str, ...], **flags: Any) -> list[tuple[str, Settings]]:
    labels = [label for text in faults for label in text.split(",")]
    return [("*", as_settings(flags | {"faults": labels or None})), *config]


settings = _bundle(
    "layers",
    _layers,
    {
        "config": flag("--config", type=FILE, is_eager=True, callback=_read_config, help="A TOML file of settings."),
        "warm_up": flag(
            "--warm-up", metavar="LENGTH", help="Samples (400) or time (2d) to learn normal from.  [default: 7d]"
        ),
        "anneal": flag("--anneal", metavar="LENGTH", help="How long annealing lasts.  [default: 200]"),
        "false_alerts": flag("--false-alerts", metavar="RATE", help="Allowed for each key.  [default: 1/week]"),
        "fleet_false_alerts": flag("--fleet-false-alerts", metavar="RATE", help="Allowed for all keys together."),
        "faults": flag("--faults", multiple=True, metavar="LABEL,LABEL", help="Labels that alert."),
        "running": flag("--running", metavar="CONDITION", help="Learn and alert only while, say, 'Current > 0.5'."),
        "settle": flag("--settle", metavar="LENGTH", help="How long to wait after the machine starts."),
        "silent_after": flag("--silent-after", metavar="SPAN", help="Or `never`.  [default: learned for each key]"),
        "rule": flag("--rule", type=click.Choice(["auto", "moments", "published"]), help="How fields learn."),
    },
)
