"""A self-organizing GRBF Bayesian classifier and novelty detector for streams."""

import importlib
from typing import TYPE_CHECKING, Any

from grbf_stream.errors import GRBFError, InputError, LimitError, StateError

if TYPE_CHECKING:
    from grbf_stream.estimators import GRBFClassifier, GRBFDetector

__all__ = ["GRBFClassifier", "GRBFDetector", "GRBFError", "InputError", "LimitError", "StateError"]


def __getattr__(name: str) -> Any:
    # Importing River takes over a second, and the daemon has no use for it.
    if name in __all__:
        return getattr(importlib.import_module("grbf_stream.estimators"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
