"""The item families: how an item's categories depend on a trait."""

from collections.abc import Callable

from examlens.psychometrics.families.family import Family
from examlens.psychometrics.families.graded import Graded
from examlens.psychometrics.families.partial_credit import PartialCredit

# The valid values of a job's `rated_model`. Each constructor takes the number of steps.
RATED_FAMILIES: dict[str, Callable[[int], Family]] = {
    "gpcm": PartialCredit,
    "grm": Graded,
}
