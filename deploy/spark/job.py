"""For spark-submit: Parquet files in; results, alerts and rejects out. See docs/cluster.md."""

from pathlib import Path

import click
from pyspark.sql import SparkSession

from grbf_service import cluster, config
from grbf_service.cli import flags
from grbf_service.cluster import totals


@click.command(help=__doc__)
@click.argument("source")
@click.argument("out")
@click.option("--lateness", default="10m", show_default=True, help="How far out of order a key's rows may come.")
@click.option("--models", help="A folder of exported models to start keys from.")
@click.option("--once", is_flag=True, help="Stop when the files that are there have been read.")
@click.option("--every", default="0s", show_default=True, help="The time from one micro-batch to the next.")
@click.option("--files-per-batch", type=int, default=1000, show_default=True)
@click.option("--metrics-port", type=int, help="Serve the job's totals for Prometheus.")
@click.option("--metrics-bind", default="127.0.0.1", show_default=True)
@flags.settings
def main(source, out, lateness, models, once, every, files_per_batch, metrics_port, metrics_bind, layers):
    spark = SparkSession.builder.appName("grbf-stream").getOrCreate()
    if metrics_port:
        totals.serve(spark, metrics_port, metrics_bind)
    reader = spark.readStream.schema(spark.read.parquet(source).schema).option("maxFilesPerTrigger", files_per_batch)
    reader.option("maxFileAge", "36500d")  # by default, a file a week older than the newest is passed over
    watched = cluster.watch(reader.parquet(source), layers, lateness, Path(models) if models else None)
    writer = watched.everything.writeStream.partitionBy("output").option("checkpointLocation", f"{out}/checkpoint")
    interval = f"{config.seconds(every):.0f} seconds"
    writer = writer.trigger(availableNow=True) if once else writer.trigger(processingTime=interval)
    writer.start(f"{out}/rows", format="parquet").awaitTermination()


if __name__ == "__main__":
    main()
