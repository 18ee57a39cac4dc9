"""Sphinx's settings. `make docs` builds the site."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "_tools"))

project = "privlearn"
author = "The privlearn developers"
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "site_pages",
]
html_theme = "furo"
html_title = "privlearn"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_digits = False  # so that $5 and $10 stay money
myst_heading_anchors = 3
autosummary_generate = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {
    "members": True,
    "exclude-members": "set_fit_request, set_score_request, set_transform_request",
}
napoleon_use_ivar = True
napoleon_use_rtype = False
