"""Int8 inference of vision transformers and CLIP ResNets with OpenVINO. It needs none of the user's data."""

import sys
from importlib import import_module

_TELEMETRY_PACKAGE = "openvino_telemetry"


def _import_openvino_without_telemetry() -> None:
    """Import OpenVINO while its telemetry package is hidden, and then restore `sys.modules`.

    The import would otherwise send a usage event. OpenVINO's modules bind a no-op stub when the package fails to
    import, and they keep that stub afterwards.
    """
    imported_package = sys.modules.get(_TELEMETRY_PACKAGE)
    was_listed = _TELEMETRY_PACKAGE in sys.modules
    sys.modules[_TELEMETRY_PACKAGE] = None  # type: ignore[assignment]
    try:
        import_module("openvino")
    finally:
        if was_listed:
            sys.modules[_TELEMETRY_PACKAGE] = imported_package  # type: ignore[assignment]
        else:
            del sys.modules[_TELEMETRY_PACKAGE]


_import_openvino_without_telemetry()
