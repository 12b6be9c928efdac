"""The engine on Apache Spark. See docs/cluster.md."""

from grbf_service.cluster.frames import Watched, save_models, watch

__all__ = ["Watched", "save_models", "watch"]
