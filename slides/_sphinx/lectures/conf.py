"""Sphinx's settings for the lectures as slides."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

project = "bai_min"
extensions = ["myst_parser", "sphinx_revealjs", "_directives", "_formulas"]
include_patterns = ["lecture*.md"]
root_doc = "lecture1"
suppress_warnings = ["toc.not_included"]  # each lecture stands alone
myst_enable_extensions = ["colon_fence", "dollarmath"]

html_math_renderer = "svg"
html_copy_source = False
html_permalinks = False

revealjs_html_theme = "revealjs-simple"
revealjs_static_path = ["static", "../static"]
revealjs_style_theme = "slides.css"  # most of reveal.js's own themes load a font from the web
revealjs_script_files = ["slides.js", "sliders.js"]
revealjs_script_plugins = [{"name": "RevealNotes", "src": "revealjs/plugin/notes/notes.js"}]
revealjs_script_conf = """{
    ...slideSize(),
    center: false,
    hash: true,
    navigationMode: "linear",
    scrollActivationWidth: null,
    slideNumber: "c/t",
    transition: "none",
}"""
