"""A Sphinx extension that gives captions a level, and lets the keyboard reach whatever scrolls."""

from typing import Any

from sphinx.application import Sphinx

_ATTRIBUTES = {
    '<p class="caption" role="heading"': 'aria-level="2"',
    '<div class="table-wrapper': 'tabindex="0"',
    "<pre": 'tabindex="0"',
}


def _add_attributes(app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    for part in {"body", "furo_navigation_tree"} & set(context):
        for opening, attribute in _ATTRIBUTES.items():
            tag, space, rest = opening.partition(" ")
            context[part] = context[part].replace(opening, f"{tag} {attribute}{space}{rest}")


def setup(app: Sphinx) -> None:
    app.connect("html-page-context", _add_attributes, priority=900)  # After the theme has made its navigation.
