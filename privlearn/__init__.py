"""scikit-learn transformers for data that must leave your hands.

``privlearn.tv`` hides a sensitive attribute, ``privlearn.noise`` gives differential privacy, and
``privlearn.tables`` protects crosstabs. Each loads when one of its names is first used.
"""

from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from privlearn._core.registry import list_mechanisms, make_mechanism, register_mechanism
    from privlearn._core.report import Report
    from privlearn.compose import (
        PrivateTraining,
        SyntheticTraining,
        pipeline_report,
        release_with_report,
    )
    from privlearn.noise import (
        FrameMechanism,
        GaussianMechanism,
        GroupAggregator,
        LaplaceMechanism,
        RandomizedResponse,
        Synthesizer,
    )
    from privlearn.tables import (
        CellKeyPerturber,
        CellPerturber,
        CellSuppressor,
        ControlledRounder,
        Tabulator,
        ThresholdRounder,
    )
    from privlearn.tv import AttributeEraser, TVPrivatizer

__version__ = version("privlearn")

__all__ = [
    "AttributeEraser",
    "CellKeyPerturber",
    "CellPerturber",
    "CellSuppressor",
    "ControlledRounder",
    "FrameMechanism",
    "GaussianMechanism",
    "GroupAggregator",
    "LaplaceMechanism",
    "PrivateTraining",
    "RandomizedResponse",
    "Report",
    "Synthesizer",
    "SyntheticTraining",
    "TVPrivatizer",
    "Tabulator",
    "ThresholdRounder",
    "list_mechanisms",
    "make_mechanism",
    "pipeline_report",
    "register_mechanism",
    "release_with_report",
]

_EXPORTS = {
    "_core.registry": ("list_mechanisms", "make_mechanism", "register_mechanism"),
    "_core.report": ("Report",),
    "compose": ("PrivateTraining", "SyntheticTraining", "pipeline_report", "release_with_report"),
    "noise": (
        "FrameMechanism",
        "GaussianMechanism",
        "GroupAggregator",
        "LaplaceMechanism",
        "RandomizedResponse",
        "Synthesizer",
    ),
    "tables": (
        "CellKeyPerturber",
        "CellPerturber",
        "CellSuppressor",
        "ControlledRounder",
        "Tabulator",
        "ThresholdRounder",
    ),
    "tv": ("AttributeEraser", "TVPrivatizer"),
}
_SUBMODULES = [module.name for module in iter_modules(__path__) if module.name[0] != "_"]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"privlearn.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"privlearn.{module}"), name)
    raise AttributeError(f"module 'privlearn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES, "__version__"])
