"""The settings of the docs site. Its sources are the Markdown pages of the whole repository."""

import re
from pathlib import Path

project = "wavejax"
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md", "docs/api/*.rst"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"  # Docstrings mark code with single backticks.
# Autosummary resolves a relative path from the source directory, and the theme from this file.
templates_path = [str(Path(__file__).parent / "templates")]
autosummary_generate = ["docs/api.md"]
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
napoleon_use_rtype = False  # Or a colon in "Returns" would cut the sentence into two fields.

html_theme = "furo"
html_title = "wavejax"
html_show_copyright = False
html_static_path = ["static"]
html_css_files = ["style.css"]


def simplify_signature(app, kind, name, target, options, signature, return_annotation):
    """Drops Linen's `parent` and `name`, and shows default classes and functions by name."""
    if not signature:
        return None
    signature = re.sub(r"parent=<[^>]*>, name=None(, )?", "", signature).replace(", )", ")")
    signature = re.sub(r"<(?:class '|function )([\w.]+)[^=,)]*>", r"\1", signature)
    return signature, return_annotation


def setup(app):
    app.connect("autodoc-process-signature", simplify_signature)
