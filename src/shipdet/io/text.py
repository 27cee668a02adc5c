"""Decoding of text files whose encoding is not declared."""

import re
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from shipdet.errors import check_file_size

# What editors and spreadsheets write on Western and Chinese systems. With more candidates, short files are misread.
CANDIDATE_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb2312", "gb18030", "cp1252"]
# Other text is almost never valid in these, which is better evidence than the letter statistics of a few names.
PREFERRED_ENCODINGS = ("utf_8", "gb2312")
WORD = re.compile(rb"[A-Za-z\x80-\xff]+")
MAX_WORD_COUNT = 200


def detect_encoding(content: bytes) -> str:
    """Return the one of `CANDIDATE_ENCODINGS` in which `content` is written.

    Raises:
        ValueError: `content` is not text in any of these encodings.
    """
    matches = from_bytes(content, cp_isolation=CANDIDATE_ENCODINGS, threshold=1.0, preemptive_behaviour=False)
    if not matches:
        raise ValueError("not UTF-8, UTF-16, GBK or Windows-1252 text")
    match = max(matches, key=lambda match: [name in match.could_be_from_charset for name in PREFERRED_ENCODINGS])
    may_be_western = any("cp1252" in other.could_be_from_charset for other in matches)
    if match.encoding.startswith("gb") and may_be_western and _has_western_words(content):
        return "cp1252"  # an accented letter and the letter after it are also a valid GBK character
    return "gb18030" if match.encoding == "gb2312" else match.encoding  # the superset, in case `content` is a sample


def _has_western_words(content: bytes) -> bool:
    """Return whether most non-ASCII words of `content`, read as Windows-1252, are spelled like Western words."""
    words = (match[0].decode("cp1252", "replace") for match in WORD.finditer(content) if not match[0].isascii())
    votes = list(map(_is_western_word, islice(words, MAX_WORD_COUNT)))
    return 2 * sum(votes) > len(votes)


def _is_western_word(word: str) -> bool:
    if word.rstrip("NSEW") == "\N{DEGREE SIGN}":
        return True
    letters = word.replace("\N{RIGHT SINGLE QUOTATION MARK}", "")
    ascii_count = sum(map(str.isascii, letters))
    accented_count = len(letters) - ascii_count
    if not letters.isalpha() or ascii_count < 2:
        return False
    return ascii_count > accented_count or (ascii_count == accented_count and letters[1:].islower())


def decode_text(content: bytes) -> str:
    """Decode `content` with `detect_encoding`, and remove its byte order mark. Line endings are unchanged."""
    return content.decode(detect_encoding(content)).removeprefix("\N{BYTE ORDER MARK}")


def read_text(path: Path, max_bytes: int) -> str:
    """Read the file at `path` with `decode_text`, unless it exceeds `max_bytes`. Call it inside `wrap_read_errors`."""
    check_file_size(path, max_bytes)
    return decode_text(path.read_bytes())
