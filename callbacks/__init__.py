"""Lightning callbacks that update a method's state, record its metrics and save checkpoints.

docs/lightning.md describes those that are exported here.
"""

from ltta.callbacks.adaptation import PriorUpdate, PrototypeUpdate
from ltta.callbacks.diagnostics import Diagnostics
from ltta.callbacks.metrics import Scores, get_scores

__all__ = ["Diagnostics", "PriorUpdate", "PrototypeUpdate", "Scores", "get_scores"]
