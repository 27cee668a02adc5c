"""Errors and warnings collected while reading and validating a dataset."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from shipdet.errors import InputError

MAX_ERROR_LINES = 10
MAX_EXAMPLES = 3

logger = logging.getLogger(__name__)


@dataclass
class Diagnostics:
    """Error messages, and warnings about assumed values and skipped data."""

    errors: list[str] = field(default_factory=list)  # each names a file and a cause; any error aborts training
    warnings: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # warning instances by category

    def add_error(self, message: object) -> None:
        self.errors.append(_escape_surrogates(str(message)))

    def add_warning(self, category: str, instance: object) -> None:
        """Record `instance`, such as a file name, under the warning `category`."""
        self.warnings[category].append(_escape_surrogates(str(instance)))

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record an `InputError` from the block instead of raising it, so that one run reports every invalid file."""
        try:
            yield
        except InputError as error:
            self.add_error(error)

    def log_warnings(self) -> None:
        """Log one warning per category, with its count and up to `MAX_EXAMPLES` distinct instances."""
        for category, items in self.warnings.items():
            examples = list(dict.fromkeys(items))
            if len(examples) > MAX_EXAMPLES:
                examples[MAX_EXAMPLES:] = ["..."]
            logger.warning("%s (%d): %s", category, len(items), "; ".join(examples))

    def raise_errors(self) -> None:
        """Raise an `InputError` with the first `MAX_ERROR_LINES` errors, if any were recorded."""
        if len(self.errors) > MAX_ERROR_LINES:
            footer = f"and {len(self.errors) - MAX_ERROR_LINES} more. The page of `shipdet check` lists them."
            raise InputError("\n".join([*self.errors[:MAX_ERROR_LINES], footer]))
        if self.errors:
            raise InputError("\n".join(self.errors))


@contextmanager
def suppress_dataset_warnings() -> Iterator[None]:
    """Drop the warnings of `Diagnostics`, for a dataset whose warnings were already logged."""
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(previous_level)


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # a file name may not be valid Unicode
