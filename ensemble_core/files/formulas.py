"""Text that a spreadsheet would take for a formula. An apostrophe before it keeps it text."""

from typing import Any

import pyarrow.compute as pc

_START = r"\s*[-+=@]"
_NUMBER_OR_SIGNS = r"^([-+][$€£¥]?[\d.,]+([eE][-+]?\d+)?%?|[-+=@/]+)$"


def disarmed(text: Any) -> Any:
    """Return Arrow text with an apostrophe before each formula."""
    is_formula = pc.match_substring_regex(text, f"^{_START}")
    if not pc.any(is_formula).as_py():
        return text
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _NUMBER_OR_SIGNS))
    return pc.binary_join_element_wise(pc.if_else(is_formula, "'", ""), text, "")


def as_it_was(text: Any) -> Any:
    """Return a Series of text without the apostrophes of `disarmed`."""
    if not text.str.startswith("'").any():
        return text
    return text.str.replace(f"^'({_START})", r"\1", regex=True)
