"""The callback through which a long computation reports its progress."""

from collections.abc import Callable

# Called with the name of the stage and the fraction of it that is complete.
type Progress = Callable[[str, float], None]
