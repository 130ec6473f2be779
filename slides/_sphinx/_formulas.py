"""A Sphinx extension that draws each formula as SVG while the pages are built.

A page then needs no script, font or network for its formulas. They also survive being copied into
the speaker's view, which is a window of its own and loads none of the slides' files.
"""

import functools
import html
import re
from xml.etree import ElementTree

import ziamath
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator
from ziamath.tex import tex2mml

_EM = 20  # the font size at which we draw
_SCALE = 1.1  # the formulas' font has smaller letters than the text's


def _space_like_tex(mathml: str) -> str:
    """ziamath puts space around the minus of a negative number, and none around ×."""
    mathml = re.sub(r"([=≈(,]</mo>)<mo>−", r'\1<mo lspace="0em" rspace="0em">−', mathml)
    return mathml.replace("<mo>×</mo>", '<mo lspace="0.22em" rspace="0.22em">×</mo>')


@functools.cache
def _svg(tex: str, inline: bool) -> str:
    """The formula as an <svg> element, which takes the size and colour of the text around it."""
    mathml = tex2mml(tex, inline=inline)
    if "\\" in mathml:  # the converter passes on a command that it does not know
        raise ValueError("it has an unknown command")
    mathml = ElementTree.canonicalize(mathml)  # spells "&#x02212;" as "−"
    svg = ziamath.Math(_space_like_tex(mathml), size=_EM).svgxml()
    _, top, width, height = (float(value) * _SCALE / _EM for value in svg.attrib["viewBox"].split())
    style = f"width:{width:.2f}em;max-width:100%;height:auto;vertical-align:{-top - height:.2f}em"
    svg.attrib |= {"style": style, "fill": "currentColor", "role": "img", "aria-label": tex}
    return ElementTree.tostring(svg, encoding="unicode").replace('"black"', '"currentColor"')


def _draw(node: nodes.Element, inline: bool) -> str:
    tex = node.astext().strip()
    try:
        return _svg(tex, inline)
    except Exception as error:  # the converter's errors have no common base
        message = f"The formula {tex} cannot be drawn: {error or type(error).__name__}"
        logging.getLogger(__name__).warning(message, location=node)
        return html.escape(tex)


def _visit_inline(writer: HTML5Translator, node: nodes.math) -> None:
    writer.body.append(_draw(node, inline=True))
    raise nodes.SkipNode


def _visit_block(writer: HTML5Translator, node: nodes.math_block) -> None:
    picture = _draw(node, inline=False)
    writer.body.append(f'<p class="formula" style="text-align:center">{picture}</p>\n')
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    ziamath.config.svg2 = False  # each formula holds its own outlines, and refers to no other's
    ziamath.config.precision = 2
    app.add_html_math_renderer("svg", (_visit_inline, None), (_visit_block, None))
