"""Test-time adaptation of CLIP-style models to long-tailed image streams."""

from ltta.errors import UserError
lazy from ltta.evaluation.api import evaluate
lazy from ltta.evaluation.embedding_source import EmbeddingDataset
lazy from ltta.experiment.datamodule import StreamDataModule
lazy from ltta.experiment.lightning_module import TTAModule
lazy from ltta.exporting.exporter import Exporter
lazy from ltta.exporting.result import ExportResult
lazy from ltta.labelling.inputs import Embeddings
lazy from ltta.labelling.label import Label
lazy from ltta.labelling.labeller import Labeller
lazy from ltta.methods.base import Batch, Method, Task
lazy from ltta.methods.registry import create_method
lazy from ltta.reviewing.review import Review
lazy from ltta.settings.method import list_methods

__all__ = [
    "Batch",
    "EmbeddingDataset",
    "Embeddings",
    "ExportResult",
    "Exporter",
    "Label",
    "Labeller",
    "Method",
    "Review",
    "StreamDataModule",
    "TTAModule",
    "Task",
    "UserError",
    "create_method",
    "evaluate",
    "list_methods",
]
