from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from speakgr.headless.formulas import Formulas
from speakgr.headless.markdown import markdown_html

PICTURE = "data:image/png;base64,cGljdHVyZQ=="
ATTACHMENTS = {name: {"image/png": "cGljdHVyZQ=="} for name in ("a.png", "my plot.png")}


def shown(source, folder=Path(), formulas=None):
    html = markdown_html(source, formulas or Formulas(), ATTACHMENTS, folder)
    return BeautifulSoup(html, "html.parser")


def rows(page):
    return [[cell.get_text() for cell in row.select("mtd")] for row in page.select("mtr")]


@pytest.mark.parametrize(
    "source",
    [
        "![](attachment:a.png)",
        "![](attachment:my%20plot.png)",
        '<img src="attachment:a.png" width="200">',
        "Text, and <IMG SRC='attachment:my plot.png'> in its line.",
        "<div align=center>\n<img src=attachment:a.png />\n</div>",
        "![](plots/b.png)",
        '<img src="plots/b.png">',
    ],
)
def test_a_picture_is_inside_the_page(source, tmp_path):
    (tmp_path / "plots").mkdir()
    (tmp_path / "plots/b.png").write_bytes(b"picture")
    assert shown(source, tmp_path).img["src"] == PICTURE


@pytest.mark.parametrize(
    "address", ["attachment:gone.png", "gone.png", "notes.txt", PICTURE, "{folder}/b.png"]
)
def test_any_other_address_is_left_alone(address, tmp_path):
    for name in ("notes.txt", "b.png"):
        (tmp_path / name).write_text("private")
    address = address.format(folder=tmp_path.as_posix())
    assert shown(f"![]({address})", tmp_path).img["src"] == address


@pytest.mark.parametrize(
    ("source", "display", "text"),
    [
        (r"\begin{equation} a = b \label{eq:one} \end{equation}", "block", "a=b"),
        ("So\n\\begin{equation*}\na\n- b\n\\end{equation*}\nholds.", "block", "a−b"),
        ("$$\na\n=\nb\n$$", "block", "a=b"),
        (r"\\[ a \\]", "block", "a"),
        (r"\\( a \\)", "inline", "a"),
        ("the $n$th, and $ 5", "inline", "n"),
        (r"with $\lambda=$0.5", "inline", "λ="),
        ("so $ a * b * c $ holds", "inline", "a*b*c"),
        ("<center>$a$</center>", "inline", "a"),
        ("| size |\n|---|\n| $|a|$ |", "inline", "|a|"),
        (r"$\text{a<b>c}$", "inline", "a<b>c"),
        (r"$HOME holds $\alpha$", "inline", "α"),
    ],
)
def test_latex_becomes_mathml(source, display, text):
    [formula] = shown(source).select("math")
    assert (formula["display"], formula.get_text()) == (display, text)


@pytest.mark.parametrize("dollars", ["", "$$"])
@pytest.mark.parametrize("name", ["align", "align*", "aligned", "split"])
def test_an_aligned_environment_has_its_rows_and_columns(name, dollars):
    page = shown(rf"{dollars}\begin{{{name}}} a &= b \\ c &= d \end{{{name}}}{dollars}")
    assert rows(page) == [["a", "=b"], ["c", "=d"]]


def test_other_environments_have_their_rows():
    assert rows(shown(r"\begin{gather} a \\ b \end{gather}")) == [["a"], ["b"]]
    assert rows(shown(r"\begin{alignat}{1} a &= b \end{alignat}")) == [["a", "=b"]]
    assert rows(shown(r"\begin{eqnarray} a &=& b \end{eqnarray}")) == [["a", "=", "b"]]
    assert rows(shown(r"\begin{Bmatrix} a & b \end{Bmatrix}")) == [["a", "b"]]


def test_a_macro_serves_the_rest_of_its_page():
    formulas = Formulas()
    shown(r"$\newcommand{\R}{\mathbb{R}}$", formulas=formulas)
    assert shown(r"$\R$", formulas=formulas).math.get_text() == "ℝ"


@pytest.mark.parametrize(
    "prose",
    [
        "Set $MY_DATA_DIR and $MY_OUT_DIR first.",
        "It is in $HOME/$USER, or in ${HOME}:${PATH}.",
        "Join $A_B_C$D.",
        "The shell's $$ is not $HOME.",
        "It costs $5 to $6.",
        "Neither $a^b^c$ nor $ $ is a formula.",
        r"\begin{align} a \left( \end{align}",
    ],
)
def test_what_is_no_formula_stays_as_it_was_typed(prose):
    page = shown(prose)
    assert not page.math and page.get_text().strip() == prose


def test_markdown_between_two_dollar_signs_is_still_read():
    page = shown("Set **$HOME** and **$PATH** for \\$5 or \\\\$6.\n\n# Then $ ends")
    assert [bold.get_text() for bold in page.select("strong")] == ["$HOME", "$PATH"]
    assert page.p.get_text().endswith("for $5 or $6.") and page.h1.get_text() == "Then $ ends"


def test_a_comment_stays_hidden():
    assert shown("Seen <!-- $a$ unseen -->").get_text().strip() == "Seen"


@pytest.mark.parametrize("form", ["`{}`", "```\n{}\n```", "```bash\n{}\n```", "    {}"])
def test_code_holds_no_formula(form):
    code = r"echo $a<b$ \$c"
    assert shown(form.format(code)).get_text().strip() == code


def test_an_attribute_holds_no_formula():
    page = shown("[link](a$b$.html) ![$x$](attachment:a.png)")
    assert (page.a["href"], page.img["alt"]) == ("a$b$.html", "$x$")
