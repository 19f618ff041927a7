"""The limit on the nesting of JSON."""

import pytest

from examlens.core.errors import InputError
from examlens.core.json_parsing import parse_json


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_nesting_is_limited_to_eight_levels(opening, closing):
    assert parse_json(opening * 8 + '"[[{{"' + closing * 8)
    for depth in (9, 100_000):
        with pytest.raises(InputError, match="deeper than 8 levels"):
            parse_json(opening * depth + "1" + closing * depth)
