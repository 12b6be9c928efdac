"""Runs one benchmark and prints its tables. docs/benchmarks.md has the methods and the results."""

import importlib
from pathlib import Path

import click

PARTS = (
    "accuracy",
    "robustness",
    "novelty",
    "alerts",
    "parts",
    "diagnosis",
    "classic",
    "speed",
    "footprint",
    "scaling",
    "durability",
    "cluster",
)


@click.command(help=__doc__)
@click.argument("part", type=click.Choice(PARTS))
@click.option("--streams", type=click.Path(exists=True, file_okay=False, path_type=Path), help="See streams.py.")
@click.option("--plants", type=click.Path(exists=True, file_okay=False, path_type=Path), help="See plant_logs.py.")
@click.option("--recorded", is_flag=True, help="Take River's scores from the folder's tables, which saves an hour.")
def main(part, streams, plants, recorded):
    if part in ("parts", "diagnosis") and not plants:
        raise click.UsageError(f"{part} needs --plants")
    options = {"recorded": recorded} if part in ("accuracy", "novelty") else {}
    importlib.import_module(part).run(plants if part in ("alerts", "parts", "diagnosis") else streams, **options)


if __name__ == "__main__":
    main()
