"""Console output: messages, tables and progress bars."""

import io
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.cells import cell_len
from rich.console import Console
from rich.control import strip_control_codes
from rich.markup import escape

from shipdet.errors import InputError

# Markup is disabled so that class and file names are printed verbatim.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class ConsoleHandler(logging.Handler):
    """Prints records above any progress bar, unwrapped, so that paths and commands can be copied."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        console.print(prefix + record.getMessage())


def configure_logging(level: int = logging.INFO) -> None:
    """Print the records of the `shipdet` logger from `level` upwards. Only entry points call this."""
    logger = logging.getLogger("shipdet")
    logger.handlers = [ConsoleHandler()]
    logger.setLevel(level)
    logger.propagate = False  # Hydra adds a handler to the root logger


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Print `rows` as an aligned table. Cells are never truncated, regardless of the terminal width."""
    # rich.table takes a millisecond per row, and a vessel register may have tens of thousands of rows.
    grid = [list(rows[0]), *([" ".join(str(cell).splitlines()) for cell in row.values()] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]
    lines = []
    for first_cell, *other_cells in grid:
        cells = (" " * (width - cell_len(cell)) + cell for cell, width in zip(other_cells, widths[1:], strict=True))
        lines.append("  ".join([first_cell + " " * (widths[0] - cell_len(first_cell)), *cells]))
    lines.insert(1, "-" * cell_len(lines[0]))
    print(strip_control_codes("\n".join(lines)))


def track_progress[Item](items: Iterable[Item], description: str, total: int | None) -> Iterable[Item]:
    """Iterate over `items` with a progress bar and the remaining time, if the output is a terminal."""
    if not console.is_terminal:
        return items
    from rich.progress import track  # slow to import

    return track(items, escape(description), total, console=console, transient=True)


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """Run an entry point with console logging. InputError and KeyboardInterrupt exit without a traceback."""
    # Redirected output on Windows uses a legacy code page, and an unencodable name must not raise an exception.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    configure_logging()
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about large images and malformed tags, which readers handle
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Repeat the command to finish.", file=sys.stderr)
        sys.exit(130)
