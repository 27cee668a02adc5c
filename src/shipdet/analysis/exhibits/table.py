"""A table that renders as CSV, Markdown, LaTeX and HTML, with its cell text escaped in each format."""

import html
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from shipdet.analysis.sweep import ScoreContext
from shipdet.io.csv_tables import write_table
from shipdet.utils.files import write_text

Record = Mapping[str, Any]

MINUS = "\N{MINUS SIGN}"
BLANK = "\N{EN DASH}"
CHECK_MARK = "\N{CHECK MARK}"
MAX_DISPLAYED_ROWS = 30  # of a table with `is_listing`
NUMERIC_PATTERN = re.compile(rf"([\d\s.,%±+{MINUS}{BLANK}]|to)*")
LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # LaTeX parses these as options of a preceding line break
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"±": r"$\pm$", "×": r"$\times$", MINUS: "$-$", BLANK: r"\textendash{}", CHECK_MARK: r"\checkmark{}"}
)


def format_number(value: float | None, format_spec: str = ".3f", std: float | None = None) -> str:
    """Format `value`, followed by ± its standard deviation `std` if given. A missing `value` gives a dash."""
    if pd.isna(value):
        return BLANK
    text = format(value, format_spec).replace("-", MINUS)
    return text if pd.isna(std) else f"{text} ± {std:{format_spec.lstrip('+')}}"


def escape_latex(text: str) -> str:
    """Escape `text` for LaTeX and collapse its whitespace."""
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(LATEX_ESCAPES))


def escape_markdown(text: str) -> str:
    """Escape `text` for Markdown. An underscore inside a word is not markup and is left unchanged."""
    markup_pattern = r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])"
    return html.escape(re.sub(markup_pattern, r"\\\g<0>", " ".join(text.split())), quote=False)


@dataclass(frozen=True)
class Column:
    """A displayed column of a table.

    Attributes:
        key: The records' key. If a record also has `{key}_std`, that follows as a standard deviation.
        heading: The displayed heading, which need not be unique.
        format_spec: A number's format, "" for text, or a function that formats the whole record.
        select_best: `max` or `min`, to set the best value in bold.
    """

    key: str
    heading: str
    format_spec: str | Callable[[Record], str] = ""
    select_best: Callable[[list[float]], float] | None = None

    def format_cell(self, record: Record) -> str:
        if callable(self.format_spec):
            return self.format_spec(record)
        value = record.get(self.key)
        if not self.format_spec:
            return BLANK if value is None else str(value)
        return format_number(value, self.format_spec, record.get(f"{self.key}_std"))

    def find_best(self, records: Sequence[Record]) -> list[bool]:
        """Return whether each record has the best value, at the displayed precision. One value alone is not marked."""
        values = [record[self.key] for record in records if pd.notna(record.get(self.key))]
        if self.select_best is None or len(values) < 2:
            return [False] * len(records)
        best_text = self.format_cell({self.key: self.select_best(values)})
        return [self.format_cell({self.key: record.get(self.key)}) == best_text for record in records]


class _Grid(NamedTuple):
    """The markup of a table's cells."""

    header: list[str]
    body: list[list[str]]
    is_numeric: list[bool]


@dataclass(frozen=True)
class Table:
    """A table. The CSV has all keys of `records`, and the other formats show `columns`."""

    name: str  # file name stem
    title: str
    records: Sequence[Record]
    columns: Sequence[Column]
    notes: Sequence[str] = ()
    context: ScoreContext | None = None
    is_listing: bool = False  # if true, only the CSV has more than MAX_DISPLAYED_ROWS rows

    @property
    def caption(self) -> str:
        return f"{self.title} ({self.context.warning})" if self.context and self.context.warning else self.title

    @property
    def footnote(self) -> str:
        notes = list(self.notes)
        if self.context and self.context.protocol:
            notes.append(f"Protocol: {self.context.protocol.description}.")
        if self.is_listing and len(self.records) > MAX_DISPLAYED_ROWS:
            notes.append(
                f"These are the first {MAX_DISPLAYED_ROWS} of the {len(self.records):,} rows in {self.name}.csv."
            )
        return " ".join(notes)

    @property
    def frame(self) -> pd.DataFrame:
        """The records, rounded to 4 decimals, and the columns `status`, `protocol` and `random_split` if they apply."""
        frame = pd.DataFrame(self.records, dtype=object)
        frame = frame.map(lambda value: round(value, 4) if isinstance(value, float) else value)
        context = self.context or ScoreContext()
        if context.status:
            frame["status"] = context.status
        if context.protocol:
            frame["protocol"] = context.protocol.name
        if context.is_random_split:
            frame["random_split"] = True
        return frame

    def _build_grid(self, escape: Callable[[str], str], bold_template: str) -> _Grid:
        """Format the cells with `escape`, and the best ones with `bold_template`. Blank columns are omitted."""
        records = self.records[:MAX_DISPLAYED_ROWS] if self.is_listing else self.records
        grid = _Grid([], [[] for _ in records], [])
        for column in self.columns:
            texts = [column.format_cell(record) for record in records]
            if set(texts) <= {BLANK, ""}:
                continue
            grid.header.append(escape(column.heading))
            grid.is_numeric.append(all(map(NUMERIC_PATTERN.fullmatch, texts)))
            for row, text, is_best in zip(grid.body, texts, column.find_best(records), strict=True):
                row.append(bold_template.format(escape(text)) if is_best else escape(text))
        return grid

    def to_markdown(self) -> str:
        grid = self._build_grid(escape_markdown, "**{}**")
        header, *body = (f"| {' | '.join(row)} |" for row in (grid.header, *grid.body))
        separator = "|" + "".join("--:|" if is_numeric else "---|" for is_numeric in grid.is_numeric)
        notes = ["", escape_markdown(self.footnote)] if self.footnote else []
        return "\n".join([f"**{escape_markdown(self.caption)}**", "", header, separator, *body, *notes, ""])

    def to_latex(self, label_prefix: str = "") -> str:
        """Return a `table` environment. `label_prefix` keeps its label distinct from those of other experiments."""
        grid = self._build_grid(escape_latex, r"\textbf{{{}}}")
        header, *body = (" & ".join(row) + r" \\" for row in (grid.header, *grid.body))
        label = "-".join(re.findall(r"\w+", f"{label_prefix} {self.name}"))
        lines = [
            r"% Needs \usepackage{booktabs}. With graphicx too, it shrinks to fit the line.",
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{escape_latex(f'{self.caption}. {self.footnote}')}}}",
            rf"\label{{tab:{label}}}",
            r"\footnotesize\providecommand{\resizebox}[3]{#3}\providecommand{\checkmark}{$\surd$}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join('r' if is_numeric else 'l' for is_numeric in grid.is_numeric)}}}",
            *[r"\toprule", header, r"\midrule", *body, r"\bottomrule"],
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join([*lines, ""])

    def _repr_html_(self) -> str:
        grid = self._build_grid(html.escape, "<strong>{}</strong>")
        alignments = ["right" if is_numeric else "left" for is_numeric in grid.is_numeric]

        def format_row(tag: str, row: list[str]) -> str:
            pairs = zip(alignments, row, strict=True)
            cells = (f'<{tag} style="text-align: {alignment}">{text}</{tag}>' for alignment, text in pairs)
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(format_row("td", row) for row in grid.body)
        return (
            f'<h3>{html.escape(self.caption)}</h3>\n<div class="wide"><table>'
            f"<thead>{format_row('th', grid.header)}</thead>\n<tbody>{body}</tbody>"
            f'</table></div>\n<p class="quiet">{html.escape(self.footnote)}</p>'
        )

    def save(self, directory: str | Path, label_prefix: str = "") -> list[Path]:
        """Write the CSV, Markdown and LaTeX files to `directory` and return their paths."""
        csv_path, markdown_path, latex_path = (
            Path(directory, f"{self.name}.{suffix}") for suffix in ("csv", "md", "tex")
        )
        frame = self.frame
        write_table(csv_path, list(frame), frame.to_dict("records"))
        write_text(markdown_path, self.to_markdown())
        write_text(latex_path, self.to_latex(label_prefix))
        return [csv_path, markdown_path, latex_path]
