"""Printing results as Markdown, and timing."""

import time

import numpy as np


def show(headings, rows):
    print("\n| " + " | ".join(headings) + " |\n|" + "---|" * len(headings))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))
