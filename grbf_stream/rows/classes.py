"""From labels to numbered classes."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from grbf_stream.arrays import Ints
from grbf_stream.errors import LimitError
from grbf_stream.rows.batch import UNLABELLED

MOST_CLASSES = 1024


class Classes:
    """Labels, numbered in the order that they came."""

    def __init__(self, labels: Iterable[Hashable] = ()) -> None:
        self.labels: list[Any] = list(labels)
        self.index: dict[Any, int] = {label: k for k, label in enumerate(self.labels)} | {None: UNLABELLED}

    def __len__(self) -> int:
        return len(self.labels)

    def unknown(self, labels: Iterable[Hashable]) -> list[Any]:
        """The new ones among `labels`, if there is room for them."""
        new = [label for label in dict.fromkeys(labels) if label not in self.index]
        if len(self) + len(new) > MOST_CLASSES:
            raise LimitError(f"{len(self) + len(new)} classes are more than the limit of {MOST_CLASSES}")
        return new

    def numbers(self, labels: Iterable[Hashable]) -> Ints:
        """Each of the known `labels` as its class's number, and None as UNLABELLED."""
        return np.fromiter(map(self.index.__getitem__, labels), np.int64)

    def add(self, labels: Iterable[Hashable]) -> None:
        """Give these new `labels` the next numbers."""
        for label in labels:
            self.index[label] = len(self.labels)
            self.labels.append(label)
