import html
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from shipdet.analysis.exhibits.table import CHECK_MARK, Column, Table
from shipdet.analysis.sweep import ScoreContext
from shipdet.io.csv_tables import read_table

NAMES = ["a_b & c%", "<script>alert(1)</script>", "=1+1", "[1] *x* _y_ `z` ~~w~~", "* a|b \\input{x} #1 $2^3$ --"]
NAMES += ['![i](j) &amp; "q"', "渔船"]


def make_table(names):
    records = [{"name": name, "gain": -0.25, "gain_std": 0.1} for name in names]
    columns = [Column("name", "Name"), Column("gain", "Gain", "+.2f"), Column("paper_gain", "Paper", ".2f")]
    return Table("gains", f"Gains of {names[0]}", records, columns, [names[1]], ScoreContext("smoke"))


def extract_first_column(page):
    return re.findall(r"<tr>\s*<td[^>]*>(.*?)</td>", page)


def test_csv_escapes_formulas_and_round_trips_names(tmp_path):
    path, *_ = make_table(NAMES).save(tmp_path)
    rows = read_table(path, ["name"])
    assert [(row.get_text("name"), row.parse_number("gain"), row.get_text("status")) for row in rows] == [
        (name, -0.25, "smoke") for name in NAMES
    ]
    assert "\n'=1+1,-0.25," in path.read_text(encoding="utf-8")


def test_markdown_and_html_escape_names():
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(make_table(NAMES).to_markdown())
    for page in (rendered, make_table(NAMES)._repr_html_()):
        assert list(map(html.unescape, extract_first_column(page))) == NAMES
        assert "<script" not in page
        assert "(smoke)" in page
        assert "Paper" not in page


def test_latex_has_one_booktabs_row_per_name():
    lines = make_table(NAMES).to_latex().splitlines()
    body = lines[lines.index(r"\midrule") + 1 : lines.index(r"\bottomrule")]
    assert body[0] == r"a\_b \& c\% & $-$0.25 $\pm$ 0.10 \\"
    assert body[-1].startswith("渔船 & ")
    assert [line.count(" & ") for line in body] == [1] * len(NAMES)
    assert r"\begin{tabular}{lr}" in lines


def test_values_that_tie_at_the_displayed_precision_are_all_bold():
    records = [{"score": 0.501, "score_std": 0.1}, {"score": 0.499}, {"score": 0.4}, {}]
    table = Table("scores", "Scores", records, [Column("score", "Score", ".2f", max)])
    assert re.findall("<strong>(.*?)</strong>", table._repr_html_()) == ["0.50 ± 0.10", "0.50"]


@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(tmp_path, packages):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    make_table([*NAMES[:-1], CHECK_MARK]).save(tmp_path)
    document = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}\input{{gains}}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    assert "Overfull" not in process.stdout, process.stdout
