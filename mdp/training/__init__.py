"""What agents share while they learn: schedules, callbacks, the episode log and checkpoints."""

from mdp.training.callbacks import (
    Callback,
    CheckpointCallback,
    EvaluationCallback,
    TensorBoardCallback,
)
from mdp.training.schedules import Schedule

__all__ = [
    "Callback",
    "CheckpointCallback",
    "EvaluationCallback",
    "Schedule",
    "TensorBoardCallback",
]
