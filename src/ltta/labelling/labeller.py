"""The Python API for labelling images."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Self, overload

from PIL import Image

from ltta.data.class_names import normalize_class_name
from ltta.errors import UserError
from ltta.labelling.arguments import (
    Classes,
    convert_bool,
    convert_path,
    convert_paths,
    convert_settings,
    convert_strings,
    resolve_class_names,
)
from ltta.labelling.class_changes import ClassChange, plan_class_addition, plan_class_removal, plan_class_rename
from ltta.labelling.config import (
    LabellerConfig,
    create_runtime_settings,
    create_trained_model_config,
    create_zero_shot_config,
)
from ltta.labelling.corrections import WITHDRAWN, index_class_names
from ltta.labelling.defaults import DEFAULT_BACKBONE, DEFAULT_METHOD, check_default_backbone_embed_dim
from ltta.labelling.inputs import BatchSource, Embeddings, Inputs, list_images, parse_inputs
from ltta.labelling.label import Label, apply_correction
from ltta.labelling.predictor import Predictor
from ltta.labelling.session import LabellingSession
from ltta.labelling.state import load_label_state, lock_state_file, save_label_state
from ltta.labelling.state_merge import MergeBase, merge_stored_corrections
from ltta.settings.method import MethodSource
from ltta.utils.logging import show_progress_bars
from ltta.utils.paths import StrPath

# Bounds the memory of a long-running service.
_MAX_RETURNED_LABELS = 100_000


class Labeller:
    """Labels images given only class names, and adapts to the images that it sees.

    A call that raises leaves the labeller unchanged. A labeller is not thread-safe.

    Example:
        >>> labeller = Labeller(["cat", "dog", "red fox"])
        >>> for label in labeller.label(sorted(Path("photos").glob("*.jpg"))):
        ...     print(label.name, label.confidence)

    Args:
        classes: Class names, or a mapping from each name to its description.
        closed_set: Whether every image gets a listed class. By default, a method that can reject images, such as
            "auto", labels an image of no listed class "(none)".
        template: One or more prompt templates, with `{}` for the class name. Defaults to "a photo of a {}.", and
            for "siglip2_b16" also the bare name.
        method: The name of an adaptation method, or a subclass of `Method`.
        settings: Overrides of the method's settings, such as `{"partner": "none"}`.
        config_directories: Directories with the configs of external methods, as `method/<name>.yaml`.
        backbone: The vision-language model. Defaults to the one that `prior` was estimated with, to "vit_b16" with
            `weights` or a method that tunes an encoder, and otherwise to "siglip2_b16". Its weights are downloaded on
            first use.
        weights: A local file that replaces the backbone's published weights.
        prior: A label prior saved by a GLA experiment.
        precision: The encoders' precision: "auto", "fp32", "fp16", "bf16" or "int8".
        device: "auto", "cpu", "cuda", "cuda:<index>" or "mps".
        cache_dir: The directory of the embedding cache. Defaults to the user's cache directory.
        progress: Whether to show progress bars. By default they are shown only on a terminal.
        _session: Internal. `load` and `from_model` pass a finished session, which replaces all other arguments.

    Raises:
        UserError: If an argument is invalid.
    """

    def __init__(
        self,
        classes: Classes,
        *,
        closed_set: bool = False,
        template: str | Sequence[str] = (),
        method: MethodSource = DEFAULT_METHOD,
        settings: Mapping[str, object] | None = None,
        config_directories: StrPath | Iterable[StrPath] = (),
        backbone: str | None = None,
        weights: StrPath | None = None,
        prior: StrPath | None = None,
        precision: str = "auto",
        device: str = "auto",
        cache_dir: StrPath | None = None,
        progress: bool | None = None,
        _session: LabellingSession | None = None,
    ) -> None:
        self._progress = progress
        # The class that `label` last returned for each recent image, by content hash, which `confirm` refers to.
        self._returned_names: OrderedDict[str, str] = OrderedDict()
        # The merge base of each state file that this labeller has read or written, by resolved path.
        self._merge_bases: dict[Path, MergeBase] = {}
        if _session is not None:
            self._session = _session
            self._initial_config = _session.config
            self._runtime = _session.runtime
            return

        self._runtime = create_runtime_settings(precision=precision, device=device, cache_dir=cache_dir)
        self._initial_config = create_zero_shot_config(
            classes,
            templates=template,
            method=method,
            method_overrides=convert_settings(settings),
            config_directories=convert_paths(config_directories, "config_directories"),
            backbone_name=backbone,
            weights_path=weights,
            prior_path=prior,
            closed_set=convert_bool(closed_set, "closed_set"),
        )
        # The default backbone is not downloaded until it is needed, as the caller may pass another model's embeddings.
        if backbone is not None or self._initial_config.backbone_name != DEFAULT_BACKBONE:
            self._session = self._create_session()

    @classmethod
    def from_model(
        cls,
        folder: StrPath,
        weights: StrPath | None = None,
        *,
        precision: str = "auto",
        device: str = "auto",
        cache_dir: StrPath | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Create a labeller that predicts with the GLA ensemble of a trained model. It does not adapt.

        Args:
            folder: One of the directories in the `models/` of a GLA experiment.
            weights: The backbone's weights file, if the experiment did not use the published weights.
            precision: As in the constructor.
            device: As in the constructor.
            cache_dir: As in the constructor.
            progress: As in the constructor.

        Raises:
            UserError: If the model is missing or corrupt, or was trained from other backbone weights.
        """
        config = create_trained_model_config(convert_path(folder, "folder"), weights_path=weights)
        runtime = create_runtime_settings(precision=precision, device=device, cache_dir=cache_dir)
        return cls(config.class_names, progress=progress, _session=LabellingSession(config, runtime))

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        closed_set: bool | None = None,
        method: type | None = None,
        config_directories: StrPath | Iterable[StrPath] = (),
        precision: str = "auto",
        device: str = "auto",
        cache_dir: StrPath | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Restore a labeller from a file written by `save` or by `ltta label --state`.

        The labeller keeps the file's mode unless `closed_set` is given. A switch is like a change of the classes.

        A file cannot choose what is imported, so one that was written with an external method needs that method's
        class as `method`, or its config in `config_directories`. The other arguments are as in the constructor.

        Raises:
            UserError: If the file is missing or corrupt, if its method is not registered, or if the backbone's weights
                have changed since it was written.
        """
        directories = convert_paths(config_directories, "config_directories")
        runtime = create_runtime_settings(precision=precision, device=device, cache_dir=cache_dir)
        state_path = convert_path(path, "path")
        state = load_label_state(state_path, directories, method_class=method)
        with show_progress_bars(progress):
            session = LabellingSession.from_state(state, runtime)
            if closed_set is not None:
                session.change_classes(session.config.with_closed_set(convert_bool(closed_set, "closed_set")), {})
        labeller = cls(state.config.class_names, progress=progress, _session=session)
        labeller._merge_bases[state_path.resolve()] = MergeBase.from_state(state)
        return labeller

    def save(self, path: StrPath) -> None:
        """Write the configuration, the corrections and everything learned so far to `path`, atomically.

        If another process has added corrections to the file since this labeller loaded or saved it, they are merged
        into both the labeller and the file.

        Raises:
            UserError: If the file cannot be written, if `ltta label` is using it, or if another process has changed
                it in a way that conflicts with this labeller.
        """
        state_path = convert_path(path, "path")
        if state_path.is_dir():
            raise UserError(f"path={str(state_path)!r} is a directory. Pass the name of a file.")
        state = self._session.export_state()
        with lock_state_file(state_path):
            if base := self._merge_bases.get(state_path.resolve()):
                state = replace(state, corrections=merge_stored_corrections(state_path, base, local=state))
            save_label_state(state_path, state)
        self._session.corrections = state.corrections
        self._merge_bases[state_path.resolve()] = MergeBase.from_state(state)

    @property
    def classes(self) -> list[str]:
        """The class names, in alphabetical order."""
        return list(self._get_config().class_names)

    @property
    def closed_set(self) -> bool:
        """Whether every image gets a listed class."""
        return self._get_config().closed_set

    @staticmethod
    def list_images(directory: StrPath) -> list[Path]:
        """Return the image files under `directory`, in the order in which the other methods take them."""
        return list_images(directory)

    # The overloads overlap because `str` is an iterable of `str`. The first one takes precedence.
    @overload
    def label(  # type: ignore[overload-overlap]
        self, images: StrPath | Image.Image | bytes | BinaryIO, *, online: bool = False, learn: bool = True
    ) -> Label: ...

    @overload
    def label(self, images: Inputs, *, online: bool = False, learn: bool = True) -> list[Label]: ...

    def label(self, images: Inputs, *, online: bool = False, learn: bool = True) -> Label | list[Label]:
        """Predict the class of each image. An image that has a correction gets that class, with a confidence of 1.

        By default, each prediction uses all images of this call and of earlier calls, regardless of their order.
        A single image or embedding is treated as the next element of a stream.

        Args:
            images: A path, PIL image, encoded bytes, binary file or array of shape (H, W, C); a collection of those; a
                directory; backbone embeddings of shape (N, D) or (D,); or `Embeddings`.
            online: If True, each prediction uses only the preceding images.
            learn: If False, predict from the current state and leave it unchanged.

        Returns:
            One label per image, in the same order, or a single label for a single image.

        Raises:
            UserError: If an image cannot be read, if the embeddings do not match the encoders, or if `online` is set
                and the method is not causal.
        """
        with show_progress_bars(self._progress):
            predictor, source, is_single = self._prepare(images)
            session = self._session
            if online and not is_single:
                session.check_causal()
            # A single image has been loaded completely by now, and a snapshot would take longer than its prediction.
            with session.roll_back_on_error() if learn and not is_single else nullcontext():
                if learn:
                    session.learn_corrections(predictor, source)
                predictions = session.predict(predictor, source, online=online or is_single, learn=learn)

        labels = []
        for digest, prediction in zip(source.digests, predictions, strict=True):
            labels.append(apply_correction(prediction, session.get_user_label(digest)))
            self._record_returned_name(digest, labels[-1].name)
        return labels[0] if is_single else labels

    def correct(self, images: Inputs, classes: str | Iterable[str]) -> None:
        """Set the class of images. It is stored by their content, and the method learns from it if it is able to.

        Args:
            images: As in `label`.
            classes: The class name of each image, or one name for all of them. "(none)" means no listed class.

        Raises:
            UserError: If a class is unknown, if the lengths differ, or if identical images have different classes.
        """
        self._correct(images, classes, must_learn=False)

    def teach(self, images: Inputs, classes: str | Iterable[str]) -> None:
        """Learn from labelled examples. Unlike `correct`, this raises `UserError` if the method cannot do that."""
        self._correct(images, classes, must_learn=True)

    def confirm(self, images: Inputs) -> list[str]:
        """Store the label that each image was last given as its correction, and return those class names.

        That is the label that `label` last returned, or else the one in the state file, or else a new prediction.
        """
        with show_progress_bars(self._progress):
            predictor, source, _ = self._prepare(images)
            predictions = self._session.predict(predictor, source, online=False, learn=False)
            class_names = [
                self._find_last_class_name(digest) or prediction.name
                for digest, prediction in zip(source.digests, predictions, strict=True)
            ]
            self._set_labels(predictor, source, class_names)
        return class_names

    def withdraw(self, images: Inputs) -> None:
        """Remove the correction of each image that has one, and make the method unlearn it."""
        with show_progress_bars(self._progress):
            predictor, source, _ = self._prepare(images)
            self._set_labels(predictor, source, [WITHDRAWN] * len(source))

    def get_corrections(self) -> dict[str, str]:
        """Return the class of each correction by its image's content hash, which for a file is its SHA-256."""
        return self._session.get_user_labels()

    def add_classes(self, classes: str | Classes) -> None:
        """Add one class name, several, or a mapping from names to descriptions, keeping what has been learned.

        Raises:
            UserError: If a name is invalid or already a class, or if a trained model or a prior fixes the classes.
        """
        self._change_classes(plan_class_addition(self._get_config(), classes))

    def rename_class(self, old_name: str, new_name: str) -> None:
        """Rename a class in its prompts and its corrections.

        The new name "(none)" removes the class, and marks its corrected images as belonging to no listed class.

        Raises:
            UserError: If `old_name` is unknown, or if `new_name` is invalid or the name of another class.
        """
        self._change_classes(plan_class_rename(self._get_config(), old_name, new_name))

    def remove_classes(self, classes: str | Iterable[str]) -> None:
        """Remove one class or several. Their corrections are kept, and apply again if the class is added again.

        Raises:
            UserError: If a class is unknown, or if fewer than two would remain.
        """
        self._change_classes(plan_class_removal(self._get_config(), classes))

    def frequencies(self) -> dict[str, float]:
        """Return the estimated fraction of each class among the images so far.

        The result is empty before the first image, and for methods that do not estimate class frequencies.
        """
        return self._session.estimate_class_frequencies()

    @cached_property
    def _session(self) -> LabellingSession:
        return self._create_session()

    def _get_config(self) -> LabellerConfig:
        """Return the current config without creating the session, which may download weights."""
        return self._session.config if "_session" in vars(self) else self._initial_config

    def _create_session(self) -> LabellingSession:
        with show_progress_bars(self._progress):
            return LabellingSession(self._initial_config, self._runtime)

    def _prepare(self, images: Inputs, *, must_learn: bool = False) -> tuple[Predictor, BatchSource, bool]:
        """Return the result of `LabellingSession.prepare`, and whether `images` is a single image.

        With `must_learn`, a method that cannot learn from examples is rejected before any image is encoded.
        """
        inputs, is_single = parse_inputs(images, self._runtime.cache_dir)
        if isinstance(inputs, Embeddings) and self._initial_config.backbone_name == DEFAULT_BACKBONE:
            check_default_backbone_embed_dim(inputs.backbone.shape[1])
        if must_learn:
            self._session.check_supports_examples()
        return *self._session.prepare(inputs), is_single

    def _correct(self, images: Inputs, classes: str | Iterable[str], *, must_learn: bool) -> None:
        class_names = resolve_class_names(convert_strings(classes, "classes"), self._get_config().label_names)
        with show_progress_bars(self._progress):
            predictor, source, _ = self._prepare(images, must_learn=must_learn)
            self._set_labels(predictor, source, class_names * len(source) if isinstance(classes, str) else class_names)

    def _set_labels(self, predictor: Predictor, source: BatchSource, class_names: Sequence[str]) -> None:
        with self._session.roll_back_on_error():
            self._session.set_labels(predictor, source, class_names)

    def _change_classes(self, change: ClassChange) -> None:
        with show_progress_bars(self._progress):
            self._session.change_classes(change.config, change.renames)
        new_names = index_class_names(change.config.label_names, change.renames)
        self._returned_names = OrderedDict(
            (digest, new_name)
            for digest, name in self._returned_names.items()
            if (new_name := new_names.get(normalize_class_name(name)))
        )

    def _record_returned_name(self, digest: str, class_name: str) -> None:
        self._returned_names[digest] = class_name
        self._returned_names.move_to_end(digest)
        if len(self._returned_names) > _MAX_RETURNED_LABELS:
            self._returned_names.popitem(last=False)

    def _find_last_class_name(self, digest: str) -> str | None:
        stored_prediction = self._session.predicted_labels.get(digest)
        stored_name = None if stored_prediction is None else stored_prediction.name
        return self._session.get_user_label(digest) or self._returned_names.get(digest) or stored_name
