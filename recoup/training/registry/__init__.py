"""Model versions in MLflow. Importing this does not import MLflow, which takes seconds."""

from recoup.training.registry.champions import Change, changes, promote, roll_back
from recoup.training.registry.registry import CHAMPION, MODEL_NAME, Registry, RegistryState, Version
from recoup.training.registry.store import RegistryUnavailableError

__all__ = [
    "CHAMPION",
    "MODEL_NAME",
    "Change",
    "Registry",
    "RegistryState",
    "RegistryUnavailableError",
    "Version",
    "changes",
    "promote",
    "roll_back",
]
