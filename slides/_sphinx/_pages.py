"""A Sphinx extension that adds to the site's pages: the contents, and links below a title."""

import base64
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx

_WAYS_IN = """\
<a class="way-in" href="notebooks/01_causal_graph.html">Start with lesson 1</a>
<a class="way-in" href="slides/README.html">The lectures</a>
<a class="way-in" href="bai_min.zip" download>Download the code</a>"""


def _add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """List every page in the sidebar, under the first heading whose patterns match it."""
    if page != app.config.root_doc:
        return
    unlisted = sorted(app.env.found_docs - {page})
    for heading, patterns in app.config.contents.items():
        entries = []
        for pattern in patterns:
            matches = [name for name in unlisted if Path("/", name).match(f"/{pattern}")]
            unlisted = [name for name in unlisted if name not in matches]
            entries += matches
        lines = ["```{toctree}", ":hidden:", f':caption: "{heading}"', "", *entries, "```"]
        source[0] += "\n\n" + "\n".join(lines)


def _download_link(notebook: Path) -> str:
    """The link holds the notebook itself. A browser would only display a file on the same disk."""
    content = base64.b64encode(notebook.read_bytes()).decode()
    address = f"data:application/x-ipynb+json;base64,{content}"
    return f'<a download="{notebook.name}" href="{address}">Download this page as a notebook</a>'


def _add_link(app: Sphinx, document: nodes.document, page: str) -> None:
    """Offer the ways in on the front page, a notebook as a file, and a lecture as slides."""
    if page == app.config.root_doc:
        link = _WAYS_IN
    elif (app.srcdir / f"{page}.ipynb").exists():
        link = _download_link(app.srcdir / f"{page}.ipynb")
    elif page.startswith("slides/lecture"):
        link = f'<a href="../lectures/{Path(page).name}.html">Open this lecture as slides</a>'
    else:
        return
    title = next(document.findall(nodes.title))
    paragraph = nodes.raw("", f"<p>{link}</p>", format="html")
    title.parent.insert(title.parent.index(title) + 1, paragraph)


def setup(app: Sphinx) -> None:
    app.add_config_value("contents", {}, "env")
    app.connect("source-read", _add_contents)
    app.connect("doctree-resolved", _add_link)
