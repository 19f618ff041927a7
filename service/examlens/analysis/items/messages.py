"""Message templates of the credit-based flags, for dichotomous and partial-credit items."""

from typing import NamedTuple


class _Templates(NamedTuple):
    dichotomous: str
    partial_credit: str


_TEMPLATES = {
    "non_monotone": _Templates(
        "Success rises with ability and then falls. Look for a reading of the question, or a "
        "distractor, that only the ablest examinees notice.",
        "Marks rise with ability and then fall. Look for a kind of answer that the ablest "
        "examinees give and the marking guide does not reward.",
    ),
    "negative_discrimination": _Templates(
        "{bottom_mean:.0%} of the weakest quarter got this right, but only {top_mean:.0%} of "
        "the ablest. "
        "Check the key and the wording.",
        "The weakest quarter earned {bottom_mean:.0%} of the marks, but the ablest only "
        "{top_mean:.0%}. "
        "Check whether the scale was entered in reverse.",
    ),
    "low_discrimination": _Templates(
        "{bottom_mean:.0%} of the weakest quarter got this right, and {top_mean:.0%} of "
        "the ablest. "
        "Check that it is clear, and tests what the rest of the section does.",
        "The weakest quarter earned {bottom_mean:.0%} of the marks, and the ablest {top_mean:.0%}. "
        "Check that markers agree, and that the marks were entered for the right examinees.",
    ),
    "too_easy": _Templates(
        "{mean:.1%} got this right, so it tells little. Check for a give-away.",
        "Examinees earned {mean:.1%} of the marks, so it tells little. Check the marking guide.",
    ),
    "too_hard": _Templates(
        "Only {mean:.1%} got this right. Check the key, and that the topic was taught.",
        "Examinees earned only {mean:.1%} of the marks. Check the highest mark, the marking "
        "guide, and that the topic was taught.",
    ),
    "too_hard_for_top_quartile": _Templates(
        "Even of the ablest quarter, only {top_mean:.0%} got this right. Check the key.",
        "Even the ablest quarter earned only {top_mean:.0%} of the marks. Check the marking guide.",
    ),
}


def format_credit_message(template_name: str, *, has_partial_credit: bool, **values: float) -> str:
    templates = _TEMPLATES[template_name]
    return (templates.partial_credit if has_partial_credit else templates.dichotomous).format(
        **values
    )
