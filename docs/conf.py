"""The settings of the manual's site, which `make docs` builds."""

from dataloader import __version__ as release  # noqa: F401

project = "dataloader"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

myst_enable_extensions = ["colon_fence"]
myst_heading_anchors = 3

autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
napoleon_use_param = False  # One entry may then describe several arguments.
default_role = "code"  # Docstrings mark names with single backticks, as Markdown does.
toc_object_entries_show_parents = "hide"


def skip_foreign(app, what, name, member, skip, options):
    """What a class inherits from torch, Paddle or Python is described in their manuals."""
    home = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return True if not home.startswith("dataloader") else None


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign)
