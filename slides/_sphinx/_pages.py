"""A Sphinx extension that adds to the site's pages: the contents, and a link below a title."""

from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx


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


def _add_link(app: Sphinx, document: nodes.document) -> None:
    """Offer a lesson as a notebook, and a lecture as slides."""
    page = app.env.docname
    name = Path(page).name
    if page.startswith("notebooks/0"):
        link = addnodes.download_reference(reftarget=f"{name}.ipynb")
        link += nodes.inline(text="Download this lesson as a notebook")
    elif page.startswith("slides/lecture"):
        address = f"../lectures/{name}.html"
        link = nodes.reference(text="Open this lecture as slides", refuri=address, internal=True)
    else:
        return
    title = next(document.findall(nodes.title))
    title.parent.insert(title.parent.index(title) + 1, nodes.paragraph("", "", link))


def setup(app: Sphinx) -> None:
    app.add_config_value("contents", {}, "env")
    app.connect("source-read", _add_contents)
    app.connect("doctree-read", _add_link, priority=400)  # before Sphinx collects the downloads
