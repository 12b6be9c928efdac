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


def median_seconds(work):
    return float(np.median([seconds(work) for _ in range(3)]))


def race(name, ours, theirs, peer):
    """A row that compares two rates."""
    return [name, f"{ours:,.0f}/s", f"{theirs:,.0f}/s {peer}", f"{ours / theirs:.2f}"]


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))
