"""Calibration, scoring and item-quality checks for exams."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from examlens.core.errors import InputError
    from examlens.library.analysis import AnalysisResult, analyze
    from examlens.library.assembly import assemble

__version__ = "0.3.0"
__all__ = ["AnalysisResult", "InputError", "analyze", "assemble"]

# Imported on first use. Every process imports this package, and workers must not load Polars.
_MODULES_BY_NAME = {
    "AnalysisResult": "examlens.library.analysis",
    "InputError": "examlens.core.errors",
    "analyze": "examlens.library.analysis",
    "assemble": "examlens.library.assembly",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'examlens' has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
