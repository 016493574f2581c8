"""Sphinx's settings for the manual and the API reference: `sphinx-build docs site`."""

project = html_title = "textrisk_tf"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
html_show_copyright = False
html_theme_options = {"page_width": "1200px", "description": "A GLM that can read"}
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_custom_sections = [("Call arguments", "params_style")]
