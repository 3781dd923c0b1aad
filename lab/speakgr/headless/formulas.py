"""Find the LaTeX in Markdown, and turn it into MathML, which a browser draws by itself."""

import re
from html import escape
from uuid import uuid4
from xml.etree.ElementTree import tostring

from bs4 import BeautifulSoup
from bs4.element import NavigableString
from latex2mathml.converter import Converter

# These are JupyterLab's delimiters. A formula never crosses a blank line or a code span.
BODY = r"(?:\\.|(?!\n\s*\n)[^\\`])+?"
# In "$HOME and $PATH", "$HOME/$USER" or "$5 to $6", the second dollar sign begins a word too.
TWO_WORDS = r"\$[\w{(][^$]*[^$\w})\]=<>]\$[\w{(\\]"
FORMULA = re.compile(
    rf"""
      \$\$ (?P<block>{BODY}) \$\$
    | (?P<plain> \\\$ | \$\$ )  # escaped or unclosed, and matched only so that it opens nothing
    | \\\\\[ (?P<bracketed>{BODY}) \\\\\]
    | (?P<environment> \\begin\{{(?P<name>[a-zA-Z]+\*?)\}} {BODY} \\end\{{(?P=name)\}} )
    | (?!{TWO_WORDS}) \$ (?P<inline>{BODY}) \$
    | \\\\\( (?P<parenthesised>{BODY}) \\\\\)
    """,
    re.VERBOSE | re.DOTALL,
)
PLACEHOLDER = re.compile(r"formula[0-9a-f]{32}")
# latex2mathml lacks these or draws them unlike JupyterLab, so each becomes the nearest that it has.
REWRITES = {
    r"\\(begin|end)\{(?:align|aligned|flalign)\*?\}": r"\\\1{align*}",
    r"\\(begin|end)\{(?:alignat|alignedat)\*?\}(?:\{\d+\})?": r"\\\1{align*}",
    r"\\(begin|end)\{(?:gather|gathered|multline)\*?\}": r"\\\1{displaylines}",
    r"\\begin\{eqnarray\*?\}": r"\\begin{array}{rcl}",
    r"\\end\{eqnarray\*?\}": r"\\end{array}",
    r"\\label\{[^}]*\}": "",
    r"\\tag\b": r"\\qquad\\tag",
}


class Formulas:
    """This holds one page's formulas, which share the macros that any of them defines.

    As in JupyterLab, they are taken out before the Markdown is read, which would otherwise
    treat their `*`, `_` and `|` as its own, and they are put back afterwards.
    """

    def __init__(self) -> None:
        """Begin with no formulas and no macros."""
        self.converter = Converter()
        self.found: dict[str, re.Match[str]] = {}  # by placeholder

    def take_out(self, markdown: str) -> str:
        """Return the Markdown with a placeholder word in the place of each formula."""
        return FORMULA.sub(self._placeholder, markdown)

    def put_back(self, page: BeautifulSoup) -> str:
        """Return the page's HTML, with MathML in its prose and the typed LaTeX anywhere else."""
        # Comments and scripts are subclasses of this type, and are not prose.
        texts = [node for node in page.descendants if type(node) is NavigableString]
        for text in texts:
            if not text.find_parent(["code", "pre"]):
                prose = escape(text).replace(r"\$", "$")  # JupyterLab's users type \\$ for one
                text.replace_with(BeautifulSoup(PLACEHOLDER.sub(self._drawn, prose), "html.parser"))
        return PLACEHOLDER.sub(self._as_typed, str(page))

    def _placeholder(self, formula: re.Match[str]) -> str:
        """Remember a formula, and return the word that stands for it."""
        if formula["plain"]:
            return formula[0]
        placeholder = f"formula{uuid4().hex}"
        self.found[placeholder] = formula
        return placeholder

    def _as_typed(self, placeholder: re.Match[str]) -> str:
        """Return the text that a placeholder replaced, escaped for HTML."""
        return escape(self.found[placeholder[0]][0])

    def _drawn(self, placeholder: re.Match[str]) -> str:
        """Return a placeholder's formula as MathML, or as it was typed if it is not valid LaTeX."""
        formula = self.found[placeholder[0]]
        inline = formula["inline"] or formula["parenthesised"]
        latex = inline or formula["block"] or formula["bracketed"] or formula["environment"]
        for pattern, replacement in REWRITES.items():
            latex = re.sub(pattern, replacement, latex)
        self.converter.display = "inline" if inline else "block"
        try:
            element = self.converter.convert_to_element(latex)
        except Exception:  # latex2mathml's errors have no base class of their own
            return self._as_typed(placeholder)
        # Its `convert` would unescape everything, and so make a tag of the < in \text{a<b}.
        mathml = tostring(element, encoding="unicode").replace("&amp;#x", "&#x")
        # Browsers set no space around a function's name unless it is an operator.
        spaced = r'<mo lspace="0.17em" rspace="0.17em">\1</mo>'
        return re.sub(r"<mi>(exp|log|ln)</mi>", spaced, mathml)
