"""Settings of the manual, which `scripts/build-site` builds with Sphinx."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

project = "harness"
author = "The harness contributors"
copyright = "2026, The harness contributors"

extensions = ["myst_parser", "sphinx.ext.autodoc", "generated", "accessibility"]
myst_heading_anchors = 4
autodoc_member_order = "bysource"
autodoc_typehints_format = "short"
python_use_unqualified_type_names = True
default_role = "literal"
smartquotes = False  # They would turn the two dashes of a flag into one.

html_theme = "furo"
html_title = "harness manual"
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
templates_path = ["_templates"]
html_sidebars = {
    "**": [
        "sidebar/brand.html",
        "sidebar/search.html",
        "sidebar/scroll-start.html",
        "leaderboard-link.html",
        "sidebar/navigation.html",
        "sidebar/scroll-end.html",
    ]
}
pygments_style = "a11y-high-contrast-light"
pygments_dark_style = "a11y-high-contrast-dark"
