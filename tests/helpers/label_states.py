"""Writing a label state with given labels, without running a model."""

from ltta.labelling.config import create_zero_shot_config
from ltta.labelling.corrections import CorrectionLog
from ltta.labelling.label import Label
from ltta.labelling.state import LabelState, save_label_state
from ltta.utils.hashing import hash_file


def write_label_state(path, *, backbone, class_names, predictions, corrections):
    """Write a state, given `(class name, confidence)` predictions and class name corrections by image path."""
    config = create_zero_shot_config(
        class_names,
        templates="a {}",
        method="zero_shot",
        method_overrides={},
        config_directories=(),
        backbone_name=backbone,
        weights_path=None,
        prior_path=None,
        closed_set=False,
    )
    correction_log = CorrectionLog()
    for image_path, class_name in corrections.items():
        correction_log.record_edit(hash_file(image_path), class_name)
    predicted_labels = {
        hash_file(image_path): Label(name, confidence, runners_up=(), zero_shot=config.class_names[0])
        for image_path, (name, confidence) in predictions.items()
    }
    state = LabelState(
        config=config,
        uses_auxiliary_encoder=False,
        method_state=None,
        predicted_labels=predicted_labels,
        corrections=correction_log,
    )
    save_label_state(path, state)
