"""Builds the manual as a site: make site."""

project = "neurodeploy"
extensions = ["myst_parser"]
html_theme = "furo"
html_title = project
myst_heading_anchors = 3
