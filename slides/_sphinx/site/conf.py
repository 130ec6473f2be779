"""Sphinx's settings for the site."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

project = "bai_min"
extensions = ["myst_nb", "_directives", "_formulas", "_pages"]
root_doc = "README"

# The sidebar's headings, and the pages under each. The manual's order is that of docs/README.md.
contents = {
    "Course": ["notebooks/README", "notebooks/[0-9]*", "notebooks/glossary"],
    "Lectures": ["slides/lecture*"],
    "Learn the method": ["docs/README", "docs/equations"],
    "Reproduce the paper": ["docs/results", "docs/data", "docs/runs", "docs/performance"],
    "Use your own data": [
        "docs/your-data",
        "docs/files",
        "docs/audit",
        "docs/adjust",
        "docs/verdict",
    ],
    "Extend the code": ["docs/methods", "docs/bai-plus", "docs/layout", "docs/*"],
    "Contribute": ["CONTRIBUTING", "CHANGELOG"],
    "Instructors": [
        "slides/README",
        "assignments/README",
        "assignments/handouts/README",
        "assignments/handouts/*",
    ],
    "The lessons' answers": ["notebooks/answers/*"],
}
if "answers" in tags:  # noqa: F821  (Sphinx sets it)
    contents["Instructors"].append("assignments/answers")
_pages = [root_doc, *(pattern for patterns in contents.values() for pattern in patterns)]
include_patterns = [page + suffix for page in _pages for suffix in (".md", ".ipynb")]
exclude_patterns = [".*", "**/.*", "build", "runs", "**/runs"]

myst_enable_extensions = ["colon_fence", "dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_render_markdown_format = "myst"
smartquotes = False  # or "--task" would lose a hyphen
suppress_warnings = ["myst.header"]  # the answers skip a level of headings

html_title = project
html_theme = "furo"
html_math_renderer = "svg"
html_static_path = ["static", "../static"]
html_css_files = ["site.css"]
html_js_files = ["site.js", "sliders.js"]
html_copy_source = False
html_show_copyright = False
html_show_search_summary = False  # a page that is opened from the disk cannot read the others
html_use_index = False
