"""Records runs in MLflow. A store that fails costs one warning, never the run.

The only importer of mlflow, which takes seconds to load and so waits until a run opens.
"""

from distill.tracking.lifecycle import TrackingSettings, amend, attach, send_outbox, track, track_in
from distill.tracking.models import fetch_model
from distill.tracking.run import Run

__all__ = ["Run", "TrackingSettings", "amend", "attach", "fetch_model", "send_outbox", "track", "track_in"]
