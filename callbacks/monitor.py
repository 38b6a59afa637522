"""The measurements that every run takes besides its scores."""

from lightning import Callback

from ltta.callbacks.diagnostics import Diagnostics
from ltta.callbacks.memory import MemoryUsage
from ltta.callbacks.metrics import Scores
from ltta.callbacks.timing import Timing
from ltta.utils.formats import Payload


class Monitor:
    """A stream's diagnostics, memory and timing callbacks, which a checkpoint stores as one component.

    Args:
        scores: The stream's scores, which must precede `callbacks` in the trainer's list.
    """

    def __init__(self, scores: Scores) -> None:
        self.diagnostics = Diagnostics(scores)
        self.memory = MemoryUsage(len(scores.labels))
        self.timing = Timing()

    @property
    def callbacks(self) -> list[Callback]:
        """The callbacks, in the order in which they must run."""
        return [self.diagnostics, self.memory, self.timing]

    @property
    def measurements(self) -> list[dict[str, float]]:
        """See `Diagnostics.measurements`."""
        return self.diagnostics.measurements

    @property
    def peak_bytes(self) -> int:
        """See `MemoryUsage.peak_bytes`."""
        return self.memory.peak_bytes

    @property
    def method_bytes(self) -> int:
        """See `MemoryUsage.method_bytes`."""
        return self.memory.method_bytes

    @property
    def seconds(self) -> float:
        """See `Timing.seconds`."""
        return self.timing.seconds

    def state_dict(self) -> Payload:
        """Return the union of the callbacks' states, whose keys are distinct."""
        return {key: value for callback in self.callbacks for key, value in callback.state_dict().items()}

    def load_state_dict(self, state_dict: Payload) -> None:
        """Restore a state that `state_dict` returned."""
        for callback in self.callbacks:
            callback.load_state_dict(state_dict)
