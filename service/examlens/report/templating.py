"""The Jinja environment of every page, and its formatting filters."""

from jinja2 import Environment, PackageLoader, StrictUndefined

_MAX_SHORT_WORD_LENGTH = 16  # about half the width of a phone
_FLAG_TITLES = {"dif": "Differs between groups", "non_monotone": "Rises and falls"}


def format_number(value: float | None, decimals: int = 2) -> str:
    return "–" if value is None else f"{value:z,.{decimals}f}".replace("-", "−")


def format_exact(value: float | None) -> str:
    """Format with up to 6 decimals: coarser rounding could show a missed minimum as reached."""
    return format_number(value, 6).rstrip("0").removesuffix(".")


def format_percent(value: float | None) -> str:
    """Format a proportion, with a decimal near 0% and 100% so that it is not rounded to either."""
    if value is None:
        return "–"
    return f"{value:.0%}" if 0.01 < value < 0.99 else f"{value:.1%}"


def format_flag_title(code: str) -> str:
    return _FLAG_TITLES.get(code, code.replace("_", " ").capitalize())


def has_long_word(text: object) -> bool:
    return any(len(word) > _MAX_SHORT_WORD_LENGTH for word in str(text).split())


TEMPLATES = Environment(
    loader=PackageLoader("examlens.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    optimized=False,  # constant folding costs more at compile time than it saves
)
TEMPLATES.filters |= {
    "number": format_number,
    "exact": format_exact,
    "percent": format_percent,
    "flag_title": format_flag_title,
}
TEMPLATES.tests["long_name"] = has_long_word
