"""The models as River estimators."""

from grbf_stream.estimators.classifier import GRBFClassifier
from grbf_stream.estimators.detector import GRBFDetector

__all__ = ["GRBFClassifier", "GRBFDetector"]
