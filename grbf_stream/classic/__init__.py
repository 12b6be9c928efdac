"""The networks of the source documents as published, in scikit-learn's manner. See docs/classic.md."""

from grbf_stream.classic.networks import BMLC, CATC, ExtendedGRBF
from grbf_stream.classic.rbf import RBFNetwork

__all__ = ["BMLC", "CATC", "ExtendedGRBF", "RBFNetwork"]
