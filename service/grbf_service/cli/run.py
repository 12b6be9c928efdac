"""The verbs that run a service, and those that look after one."""

import signal
from pathlib import Path
from typing import Any

import click

from grbf_service.cli import flags, show
from grbf_service.cli.flags import flag
from grbf_service.inputs.files.options import ReadOptions
from grbf_service.server.options import Options
from grbf_service.terminal import start_logging
from grbf_wire.settings import Settings

_state = flag("--state", type=flags.FOLDER, default="grbf-state", help="The folder that holds the models.")
_log_format = flag("--log-format", type=click.Choice(["text", "json"]), default="text", help="How to write the log.")
_POSITIVE = click.IntRange(1)


@click.command()
@_state
@flag("--port", type=flags.PORT, default=Options.port, help="For requests; events are on the next, HTTP the one after.")
@flags.settings
@flag("--bind", default=Options.bind, metavar="IP", help="Beyond loopback this needs one of the next three.")
@flag("--curve", type=flags.FOLDER, help="Admit only the clients in this folder from `grbf keygen`.")
@flag("--trusted-sensors", is_flag=True, help="Let anyone who can reach --bind publish, and read statuses and alerts.")
@flag("--trusted-network", is_flag=True, help="Let anyone who can reach --bind do anything.")
@flag("--http-bind", default=Options.http_bind, metavar="IP", help="For metrics, which have no login.")
@flag("--pull-port", type=click.IntRange(1, 65535), help="Also take plain PUSH senders here, unacknowledged.")
@flag("--subscribe", multiple=True, metavar="ADDRESS", help="Also take samples from an existing PUB socket.")
@flag("--max-keys", type=_POSITIVE, default=Options.max_keys, help="Refuse keys past this many.")
@flag("--memory-mb", type=_POSITIVE, default=Options.memory_mb, help="Past this, the least used models wait on disk.")
@flag("--history", default=Options.history, metavar="SPAN", help="How long raw samples are kept for teaching.")
@flag("--history-mb", type=_POSITIVE, default=Options.history_mb, help="The most that they may take.")
@flag("--metric-keys", type=click.IntRange(0), default=Options.metric_keys, help="Keys with metrics of their own.")
@_log_format
def serve(layers: list[tuple[str, Settings]], log_format: str, **options: Any) -> None:
    """Run the daemon. Each flag can also come from the --config file, or from a variable such as GRBF_PORT."""
    start_logging(log_format)
    import resource

    from grbf_service.server.daemon import Daemon

    # Each connection is an open file, and shells allow only 1,024 unless asked.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    daemon = Daemon(Options(**options, settings=layers))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: daemon.stop())
    daemon.run()


@click.command()
@click.option("--feed", is_flag=True, help="Send three machines to a running daemon for ever, in place of the tour.")
@flags.connection
def demo(feed: bool, to: dict[str, Any]) -> None:
    """Watch a daemon learn a real stream, alert on something new, and recognise it once it has a name."""
    from grbf_service.cli import demo as script

    script.feed(to) if feed else script.show_around()


@click.command()
@click.argument("broker", metavar="HOST[:PORT]")
@click.option("--topic", "topics", multiple=True, required=True, metavar="FILTER", help="Such as 'plant/#'.")
@flags.tags
@click.option(
    "--alerts", default="grbf/alerts", show_default=True, metavar="PREFIX", help="Where alerts go; '' for nowhere."
)
@flag("--mqtt-user", help="The login. Its password comes from GRBF_MQTT_PASSWORD.")
@flag("--mqtt-password", hidden=True)
@click.option("--tls", is_flag=True, help="Use TLS, trusting the system's authorities.")
@click.option("--ca-file", type=flags.INPUT, help="Use TLS, trusting this authority.")
@click.option("--client-id", help="The broker's name for the session.  [default: one for this daemon and these topics]")
@flags.connection
@_log_format
def mqtt(tagging: ReadOptions, to: dict[str, Any], log_format: str, **options: Any) -> None:
    """Bridge an MQTT broker and the daemon: readings in, alerts out."""
    start_logging(log_format)
    from grbf_service.inputs.mqtt.bridge import Bridge
    from grbf_service.inputs.mqtt.options import BridgeOptions

    bridge = Bridge(BridgeOptions(**options), tagging, to)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: bridge.stop())
    bridge.run()


@click.command()
@click.argument("name")
@click.option("--operator", is_flag=True, help="May also teach, roll back, import and delete.  [default: a sensor]")
@flag("--curve", type=flags.FOLDER, default="grbf-keys", help="The daemon's folder of keys.")
@click.option("--out", type=flags.FILE, help="The client's file.  [default: NAME.credentials]")
def keygen(name: str, operator: bool, curve: Path, out: Path | None) -> None:
    """Make a client's credentials, and put it on the daemon's allow-list."""
    from grbf_service.server.keygen import make_credentials

    out = out or Path(f"{name}.credentials")
    make_credentials(curve, "operator" if operator else "sensor", name, out)
    show.line(f"Move {out} to the client, and give it --credentials {out.name}.")
    show.line(f"Start the daemon with --curve {curve} --bind 0.0.0.0. One that is running admits {name} already.")


@click.command()
@click.argument("target", metavar="NEW_FOLDER", type=flags.FOLDER)
@_state
def backup(target: Path, state: Path) -> None:
    """Copy the state folder, while the daemon runs or not."""
    from grbf_service.store.backup import back_up

    back_up(state, target)
    show.line(f"Backed up. To restore it, stop the daemon and run `grbf serve --state {target}`.")


COMMANDS = (mqtt, keygen, backup)
