"""The Spark job on a real local cluster of two executors."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil

JOB = Path(__file__).parent.parent / "deploy" / "spark" / "job.py"
EXECUTOR = "org.apache.spark.executor.CoarseGrainedExecutorBackend"
OPTIONS = {
    "spark.master": "local-cluster[2,1,1536]",
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "UTC",
}


def environment():
    import pyspark

    home = {"SPARK_HOME": str(Path(pyspark.__file__).parent), "SPARK_SCALA_VERSION": "2.13"}
    return home | {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "PYSPARK_PYTHON": sys.executable}


def executors(job):
    """Spark's short-lived helpers come and go while they are listed."""
    found = []
    for process in job.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if EXECUTOR in process.cmdline() and EXECUTOR not in psutil.Process(process.ppid()).cmdline():
                found.append(process)  # and not its fork, which looks the same until it becomes a helper
    return found


@contextlib.contextmanager
def submit(log, *arguments, script=JOB, **more_variables):
    """Yields the job's process. Whatever is left of it afterwards is killed, as in a power cut."""
    variables = os.environ | environment() | {"SPARK_LOCAL_DIRS": str(log.parent)} | more_variables
    options = [text for name, value in OPTIONS.items() for text in ("--conf", f"{name}={value}")]
    command = [f"{variables['SPARK_HOME']}/bin/spark-submit", *options, script, *map(str, arguments)]
    with log.open("a") as output, psutil.Popen(command, env=variables, stdout=output, stderr=subprocess.STDOUT) as job:
        try:
            yield job
        finally:
            for process in [job, *job.children(recursive=True)] if job.poll() is None else ():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
