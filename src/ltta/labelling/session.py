"""The stateful core of labelling, shared by the Python API and `ltta label`."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Self

from ltta.data.class_names import normalize_class_name
from ltta.data.image_io import ImageReadError, ImageRecord
from ltta.errors import UserError, is_out_of_memory_error, raise_error
from ltta.labelling.assembly import Components, assemble_components
from ltta.labelling.audit_record import AuditRecord
from ltta.labelling.config import LabellerConfig
from ltta.labelling.corrections import WITHDRAWN, CorrectionLog, index_class_names, pair_labels
from ltta.labelling.inputs import BatchSource, Embeddings, ParsedInputs, create_embedding_source, create_image_source
from ltta.labelling.label import Label
from ltta.labelling.predictor import Predictor, SupportsClassChange, SupportsLabelledExamples
from ltta.labelling.state import LabelState
from ltta.methods.state import restore_method_state, serialize_method_state
from ltta.settings.run import RuntimeSettings

logger = logging.getLogger(__name__)


class LabellingSession:
    """A method together with its encoders and the user's corrections, which adapts across calls.

    The first input that is learned determines whether the method uses the auxiliary encoder: it does, unless that
    input consists of backbone embeddings alone.

    Args:
        config: The classes, prompts, method and backbone. Its weights are downloaded if necessary.
        runtime: The device, precision and cache directory.
        recorded_precisions: The `precisions` of the state that is being resumed.
        cache_in_memory: Whether to keep embeddings in memory, for a caller that labels the same images repeatedly.

    Attributes:
        corrections: The user's labels. `learn_corrections` passes changes to the method.
        predicted_labels: See `LabelState`.
        has_outdated_predictions: See `LabelState`.
        new_image_count: See `LabelState`.
        audit: See `LabelState`.
    """

    def __init__(
        self,
        config: LabellerConfig,
        runtime: RuntimeSettings,
        recorded_precisions: Mapping[str, str] | None = None,
        *,
        cache_in_memory: bool = False,
    ) -> None:
        self.config = config.with_weights_hash()
        self.runtime = runtime
        self.corrections = CorrectionLog()
        self.predicted_labels: dict[str, Label | None] = {}
        self.has_outdated_predictions = False
        self.new_image_count = 0
        self.audit: AuditRecord | None = None
        self._components = assemble_components(
            self.config, runtime, recorded_precisions, cache_in_memory=cache_in_memory
        )
        # The predictors with and without the auxiliary encoder, each built on demand. At most one of them learns.
        self._predictors: dict[bool, Predictor] = {}
        self._fitted_predictor: Predictor | None = None

    @classmethod
    def from_state(cls, state: LabelState, runtime: RuntimeSettings, *, cache_in_memory: bool = False) -> Self:
        """Create a session that continues from `state`. If an external method's code has changed, it starts anew.

        Raises:
            UserError: If the stored method state does not fit the stored config.
        """
        settings = state.config.method_settings
        source_hash = settings.compute_source_hash()
        if source_hash != state.config.method_source_hash:
            logger.warning("The code of the method %s has changed. Only the corrections are kept.", settings.name)
            state = replace(state.without_method_state(), config=replace(state.config, method_source_hash=source_hash))

        session = cls(state.config, runtime, state.precisions, cache_in_memory=cache_in_memory)
        session.corrections = state.corrections.copy()
        session.predicted_labels = dict(state.predicted_labels)
        session.has_outdated_predictions = state.has_outdated_predictions
        session.new_image_count = state.new_image_count
        session.audit = state.audit
        if state.method_state is not None:
            predictor = session._get_or_build_predictor(state.uses_auxiliary_encoder)
            try:
                restore_method_state(predictor.method, state.method_state)
            except (LookupError, RuntimeError, ValueError) as error:
                if is_out_of_memory_error(error):
                    raise
                raise UserError(f"The stored state of the method {settings.name} is corrupt. Restore it.") from error
            session._fitted_predictor = predictor
        return session

    def export_state(self) -> LabelState:
        """Return the state that `from_state` restores. It shares memory with this session."""
        predictor = self._fitted_predictor
        return LabelState(
            config=self.config,
            uses_auxiliary_encoder=self._uses_auxiliary_encoder(),
            method_state=None if predictor is None else serialize_method_state(predictor.method),
            predicted_labels=self.predicted_labels,
            has_outdated_predictions=self.has_outdated_predictions,
            corrections=self.corrections,
            precisions=self._components.get_precisions(),
            new_image_count=self.new_image_count,
            audit=self.audit,
        )

    def get_user_labels(self) -> dict[str, str]:
        """Return the class of each image that has an active correction, by content hash."""
        return self.corrections.get_active_labels(self.config.label_names)

    def check_supports_examples(self) -> None:
        """Raise `UserError` unless the method can learn from labelled examples."""
        method = self._get_or_build_predictor(self._uses_auxiliary_encoder()).method
        if not isinstance(method, SupportsLabelledExamples):
            raise UserError(f"{type(method).__name__} cannot learn from labelled examples. Use the method auto.")

    def check_causal(self) -> None:
        """Raise `UserError` if the method's prediction for an image may depend on later images."""
        if self._get_or_build_predictor(self._uses_auxiliary_encoder()).method.looks_ahead:
            raise UserError(
                f"The method {self.config.method_settings.name} predicts several images jointly with these settings, "
                "so later images would change earlier labels. Turn off online mode, or use another method."
            )

    def encode_images(
        self, images: Sequence[ImageRecord], on_error: Callable[[ImageReadError], None] = raise_error
    ) -> None:
        """Fill the embedding cache, passing the error of each unreadable image to `on_error`."""
        uses_auxiliary_encoder = self._uses_auxiliary_encoder()
        # Invalid prompts and method settings fail here, before the slow step.
        self._get_or_build_predictor(uses_auxiliary_encoder)
        self._select_components(uses_auxiliary_encoder).pipeline.batch_loader.fill_cache(images, on_error)

    def prepare(self, inputs: ParsedInputs) -> tuple[Predictor, BatchSource]:
        """Validate and encode `inputs` without changing the state, and select the predictor that takes them."""
        uses_auxiliary_encoder = self._uses_auxiliary_encoder(inputs)
        batch_loader = self._select_components(uses_auxiliary_encoder).pipeline.batch_loader
        predictor = self._get_or_build_predictor(uses_auxiliary_encoder)
        if not isinstance(inputs, Embeddings):
            return predictor, create_image_source(inputs, batch_loader)

        settings = self.config.method_settings
        if "pixels" in settings.needs:
            raise UserError(f"The method {settings.name} needs pixels, got embeddings. Pass images.")
        auxiliary_encoder = batch_loader.auxiliary_encoder
        source = create_embedding_source(
            inputs,
            embed_dim=predictor.method.embed_dim,
            auxiliary_embed_dim=None if auxiliary_encoder is None else auxiliary_encoder.embed_dim,
            device=predictor.method.device,
        )
        return predictor, source

    def create_unaugmented_source(self, images: Sequence[ImageRecord]) -> BatchSource:
        """Return a source of each encoder's embedding of the unaugmented images, whatever else the method takes."""
        batch_loader = self._select_components(self._uses_auxiliary_encoder()).pipeline.batch_loader
        return create_image_source(images, replace(batch_loader, num_views=1, needs=("embeddings",)))

    def predict(self, predictor: Predictor, source: BatchSource, *, online: bool, learn: bool) -> list[Label]:
        """Return the method's label for each image of a `prepare` call. `Labeller.label` describes the modes."""
        if len(source) == 0:
            return []
        if learn:
            self._set_fitted_predictor(predictor)
        if online:
            return predictor.predict_online(source, learn=learn)
        return predictor.predict_transductive(source, learn=learn)

    def set_labels(self, predictor: Predictor, source: BatchSource, class_names: Sequence[str]) -> None:
        """Record and learn the class name, or `WITHDRAWN`, of each image of a `prepare` call.

        Raises:
            UserError: If the lengths differ, or if identical images have different classes.
        """
        for digest, class_name in pair_labels(source.digests, class_names).items():
            if self.corrections.labels.get(digest, WITHDRAWN) != class_name:
                self.corrections.record_edit(digest, class_name)
        self.learn_corrections(predictor, source)

    def learn_corrections(self, predictor: Predictor, source: BatchSource) -> None:
        """Update the method's examples to match `corrections`, for the images of a `prepare` call."""
        learned_labels = self.corrections.learned_labels
        digests = [
            digest
            for digest in sorted(set(source.digests))
            if self.get_user_label(digest) != learned_labels.get(digest)
        ]
        if not digests:
            return

        new_labels = {digest: name for digest in digests if (name := self.get_user_label(digest))}
        if isinstance(predictor.method, SupportsLabelledExamples):
            self._set_fitted_predictor(predictor)
            predictor.remove_examples(
                source, {digest: learned_labels[digest] for digest in digests if digest in learned_labels}
            )
            predictor.add_examples(source, new_labels)
            self.has_outdated_predictions = True
        for digest in digests:
            learned_labels.pop(digest, None)
        learned_labels.update(new_labels)

    def get_user_label(self, digest: str) -> str | None:
        """Return the class of an image's active correction, or None."""
        class_name = self.corrections.labels.get(digest)
        return class_name if class_name is not None and class_name in self.config.label_names else None

    def change_classes(self, config: LabellerConfig, renames: Mapping[str, str]) -> None:
        """Continue with the classes and mode of `config`, which otherwise equals this one. A failure changes nothing.

        A method without `inherit_memory` starts anew, and learns the images and corrections when it next sees them.

        Args:
            config: The new config.
            renames: The new name of each renamed class, by its normalized former name.
        """
        corrections = self.corrections.copy()
        corrections.change_classes(config.label_names, renames)
        if config.closed_set != self.config.closed_set:
            corrections.forget_learned_none_labels()
        if config.has_same_task(self.config):
            self.config = config
            self.corrections = corrections
            return

        uses_auxiliary_encoder = self._uses_auxiliary_encoder()
        components = self._components.with_classes(config)
        predictor = _build_predictor(components if uses_auxiliary_encoder else components.without_auxiliary_encoder())
        if self._fitted_predictor is not None and isinstance(predictor.method, SupportsClassChange):
            new_class_indices = map_class_indices(self.config.class_names, config.class_names, renames)
            predictor.method.inherit_memory(self._fitted_predictor.method, new_class_indices)  # type: ignore[arg-type]
            self._fitted_predictor = predictor
            self.predicted_labels = dict.fromkeys(self.predicted_labels)
        else:
            corrections.learned_labels.clear()
            self._fitted_predictor = None
            self.predicted_labels = {}

        self.config = config
        self.corrections = corrections
        self._components = components
        self._predictors = {uses_auxiliary_encoder: predictor}

    def can_reject(self) -> bool:
        """Return whether the method can predict that an image belongs to no listed class."""
        return self._get_or_build_predictor(self._uses_auxiliary_encoder()).can_reject

    def estimate_class_frequencies(self) -> dict[str, float]:
        """Return the method's estimate of each class's frequency, or an empty dict if it has none."""
        frequencies = None if self._fitted_predictor is None else self._fitted_predictor.method.class_frequencies()
        if frequencies is None:
            return {}
        return dict(zip(self.config.class_names, frequencies.tolist(), strict=True))

    @contextmanager
    def roll_back_on_error(self) -> Iterator[None]:
        """Restore the method and the corrections if the block raises or is interrupted."""
        predictor = self._fitted_predictor
        method_state = {} if predictor is None else deepcopy(predictor.method.state_dict())
        corrections = self.corrections.copy()
        has_outdated_predictions = self.has_outdated_predictions
        try:
            yield
        except BaseException:
            if predictor is None:
                self._predictors.clear()
            else:
                predictor.method.load_state_dict(method_state)
            self._fitted_predictor = predictor
            self.corrections = corrections
            self.has_outdated_predictions = has_outdated_predictions
            raise

    def _set_fitted_predictor(self, predictor: Predictor) -> None:
        if (
            self._fitted_predictor is None
            and self._uses_auxiliary_encoder()
            and predictor is self._predictors.get(False)
        ):
            logger.warning(
                "Learning from backbone embeddings alone, so later images do not use the auxiliary encoder either. "
                "Pass Embeddings(backbone, partner), or set settings={'partner': 'none'}."
            )
        self._fitted_predictor = predictor

    def _uses_auxiliary_encoder(self, inputs: ParsedInputs = ()) -> bool:
        if self._fitted_predictor is not None:
            return self._fitted_predictor is self._predictors.get(True)
        if self._components.pipeline.batch_loader.auxiliary_encoder is None:
            return False
        # A trained model cannot do without its fine-tuned encoder.
        is_required = self._components.trained_model is not None
        return is_required or not isinstance(inputs, Embeddings) or inputs.partner is not None

    def _select_components(self, uses_auxiliary_encoder: bool) -> Components:
        return self._components if uses_auxiliary_encoder else self._components.without_auxiliary_encoder()

    def _get_or_build_predictor(self, uses_auxiliary_encoder: bool) -> Predictor:
        if uses_auxiliary_encoder not in self._predictors:
            self._predictors[uses_auxiliary_encoder] = _build_predictor(self._select_components(uses_auxiliary_encoder))
        return self._predictors[uses_auxiliary_encoder]


def _build_predictor(components: Components) -> Predictor:
    pipeline = components.pipeline
    return Predictor(
        components.build_method(),
        pipeline.class_names,
        chunk_size=pipeline.batch_loader.chunk_size,
        open_set=pipeline.open_set,
    )


def map_class_indices(
    old_names: Sequence[str], new_names: Sequence[str], renames: Mapping[str, str]
) -> list[int | None]:
    """Return the index in `new_names` of each of `old_names`, or None for a removed class."""
    index_by_name = {name: index for index, name in enumerate(new_names)}
    indices = {key: index_by_name[name] for key, name in index_class_names(new_names, renames).items()}
    return [indices.get(normalize_class_name(name)) for name in old_names]
