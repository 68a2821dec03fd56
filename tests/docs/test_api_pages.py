"""The API pages say what the docstrings say."""

import pytest

from docs.api_pages import DOCS, PAGES, Page, items_of


@pytest.mark.parametrize("name", PAGES)
def test_an_api_page_is_current(name):
    is_current = (DOCS / name).read_text("utf-8") == PAGES[name]()
    assert is_current, "Run `python tests/docs/api_pages.py`."


def test_an_item_keeps_all_its_paragraphs():
    section = "low, high : float\n    One.\n\n    Two.\n**options\nseed : int\n    Three."
    assert items_of(section) == [
        ("low, high", "float", "One.\n\nTwo."),
        ("**options", "", ""),
        ("seed", "int", "Three."),
    ]


def test_a_docstring_becomes_markdown():
    def halve(x: float, *, exact: bool = True) -> float:
        """Halve a number, as in [1]_.

        Parameters
        ----------
        x : float
            The ``number``.

        References
        ----------
        .. [1] Euclid.

        Examples
        --------
        >>> halve(1)
        0.5
        """

    page = Page("Title", "")
    page.add("halve", halve)
    assert page.blocks[3:] == [
        "### halve",
        "```text\nhalve(x, *, exact=True)\n```",
        r"Halve a number, as in \[1\].",
        "**Parameters**\n\n- `x` (float): The `number`.",
        "**References**\n\n- \\[1\\] Euclid.",
        "**Examples**\n\n```pycon\n>>> halve(1)\n0.5\n```",
    ]
