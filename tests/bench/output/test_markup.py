import io

import pandas as pd
from markdown_it import MarkdownIt

from bench.output import markup

HOSTILE = ["a|b", "*x* _y_ `z`", "<img src=x>", "[a](b)", "1 &amp; 2", "a\\", "$x$ ~~y~~", "a_b"]


def test_markdown_cells_render_as_their_text():
    text = markup.TextTable(["name"], [[cell] for cell in HOSTILE]).markdown()
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    cells = [token.children for token in tokens if token.type == "inline"][1:]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [
        [("text", cell)] for cell in HOSTILE
    ]


def test_a_code_block_holds_backticks():
    (token,) = MarkdownIt().parse(markup.markdown_code("a\n```\nb"))
    assert token.content == "a\n```\nb\n"


def test_latex_has_no_live_special_character():
    assert markup.latex(r"\input{x} 5% a_b") == r"\textbackslash{}input\{x\} 5\% a\_b"
    assert markup.latex("a--b\x1b !`") == r"a-{}-b !\textasciigrave{}"


def test_spreadsheets_get_no_formulas_and_numbers_stay_numbers():
    names = ["=1+1", "@x", "+cmd", "-a", "-1", "+", "3+4", "'quoted"]
    text = markup.csv(pd.DataFrame({"name": names, "gap": -0.5}))
    read = pd.read_csv(io.StringIO(text), dtype={"name": str})
    assert read.name.tolist() == ["'=1+1", "'@x", "'+cmd", "'-a", "-1", "+", "3+4", "'quoted"]
    assert read.name.map(markup.from_csv).tolist() == names
    assert set(read.gap) == {-0.5}
