"""One stream of images, with the pipeline through which a method reads it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from torch import Tensor

from ltta.data.dataset import ImageDataset
from ltta.data.image_io import ImageRecord
from ltta.data.stream_sampling import SampledStream
from ltta.data.transforms import TransformConfig
from ltta.encoders.image_encoder import ImageEncoder
from ltta.encoders.prompts import Prompts
from ltta.methods.base import Batch
from ltta.pipeline.batch_loader import BatchLoader
from ltta.pipeline.pipeline import Pipeline
from ltta.utils.hashing import compute_fingerprint


@dataclass(frozen=True, kw_only=True)
class Stream:
    """A sequence of labelled images.

    Attributes:
        dataset: The stream's entry of `datasets`. With held-out classes, `pipeline.class_names` has fewer classes.
        sample: The source, label and corruption of each image, and the change points.
        images: The images, in stream order.
        transform_configs: How the views of each image are generated.
        labels: The true labels or `UNKNOWN_LABEL`, shape (num_images,). They never reach the method.
        prompts: The prompts that `pipeline` encodes.
        pipeline: Builds the task and loads the batches.
        method_fingerprint: Identifies what only this method receives: prior, auxiliary encoder and training images.
    """

    dataset: ImageDataset
    sample: SampledStream
    images: list[ImageRecord]
    transform_configs: list[TransformConfig]
    labels: Tensor
    prompts: Prompts
    pipeline: Pipeline
    method_fingerprint: str

    @property
    def encoder(self) -> ImageEncoder:
        """The backbone's image encoder."""
        return self.pipeline.batch_loader.encoder

    @cached_property
    def input_fingerprint(self) -> str:
        """Identifies what all methods on this stream share: images, labels, prompts and encoder."""
        digests = [image.digest for image in self.images]
        return compute_fingerprint(digests, self.labels.tolist(), self.prompts.class_prompts, self.encoder.fingerprint)

    @property
    def fingerprint(self) -> str:
        """Identifies all inputs. A checkpoint or a result is valid only while this is unchanged."""
        return self.input_fingerprint + self.method_fingerprint

    def with_tuned_encoder(self, encoder: ImageEncoder) -> Self:
        """Return this stream with the embeddings of a fine-tuned `encoder` in `Batch.partner`.

        The fingerprints stay the same: they identify the training images, and must be known before any training.
        """
        return replace(self, pipeline=self.pipeline.with_auxiliary_encoder(encoder))

    def fill_cache(self) -> int:
        """Encode the images whose embeddings are not cached, and return their number."""
        return self.pipeline.batch_loader.fill_mixed_cache(self.images, self.transform_configs)

    def load_batch(self, batch_slice: slice) -> Batch:
        """Load a slice of the stream, with all the views and encoders that the method uses."""
        return self.pipeline.batch_loader.load_mixed_batch(
            self.images[batch_slice], self.transform_configs[batch_slice]
        )

    def load_unaugmented_batch(self, batch_slice: slice) -> Batch:
        """Load a slice of the stream, with only the backbone's embedding of the unaugmented view."""
        transform_config = self.pipeline.batch_loader.transform_config
        batch_loader = BatchLoader(encoder=self.encoder, auxiliary_encoder=None, transform_config=transform_config)
        return batch_loader.load_mixed_batch(self.images[batch_slice], self.transform_configs[batch_slice])
