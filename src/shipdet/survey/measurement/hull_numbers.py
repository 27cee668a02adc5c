"""Recognition of hull numbers in views of a vessel, and voting across those views."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import cv2
import numpy as np

from shipdet.geometry.boxes import Array, fit_boxes_to_corners, wrap_angle
from shipdet.register.matching import normalize_hull_number

MODEL_FILE_NAMES = {"Det": "PP-OCRv6_det_small.onnx", "Rec": "PP-OCRv6_rec_small.onnx"}
CROP_LENGTH_RANGE_PX = (480, 1280)
CROP_MARGIN = 0.04  # on each side, in box lengths
MAX_WORD_GAP = 1.0  # between the words of one number, in text heights
MIN_SCORE = 0.5
INVERSION_SCORE_MARGIN = 0.1
MIN_CONFIDENT_SCORE = 0.9
MIN_CONFIDENT_VIEW_COUNT = 2
MAX_RUNNER_UP_RATIO = 0.4  # of the runner-up's summed score to the winner's
# Patterns of normalized text. The second excludes names and most model designations, such as "yamaha150" and "f150".
CANDIDATE_PATTERN = re.compile(r"(?=.{2,16}$).*[0-9]{2}.*")
REGISTRATION_PATTERN = re.compile(r"(?=.{5})(?:[\u4e00-\u9fff]{2,6}|[0-9]?[a-z]{0,3})[0-9]{2,8}(?:[a-z]{0,2}|号)")


class TextReading(NamedTuple):
    """A line of text in one view, and the recognizer's score from 0 to 1."""

    text: str
    score: float


class HullNumber(NamedTuple):
    """The result of a vote. `text` is empty if no view shows a number."""

    text: str = ""
    is_confident: bool = False


class TextReader:
    """Reads Latin and Chinese text on hulls. It requires the `ocr` extra."""

    def __init__(self) -> None:
        from rapidocr import RapidOCR

        # Without explicit paths, RapidOCR downloads any model that is missing or has another checksum.
        model_directory = files("rapidocr") / "models"
        parameters = {f"{stage}.model_path": str(model_directory / name) for stage, name in MODEL_FILE_NAMES.items()}
        self._engine: Any = RapidOCR(
            params=parameters | {"Global.log_level": "error", "Det.limit_type": "max", "Det.limit_side_len": 2000}
        )

    def read_text(self, image: Array, corners: Array) -> list[TextReading]:
        """Return the lines of text centered inside the box with `corners` (4, 2), in pixels of the RGB `image`."""
        crop, box_size_px = crop_hull(image, corners)
        crop = cv2.cvtColor(crop, cv2.COLOR_RGB2BGR)
        word_corners = self._engine(crop, use_cls=False, use_rec=False).boxes
        if word_corners is None:
            return []
        offsets_px = np.abs(word_corners.mean(axis=1) - np.array(crop.shape[1::-1]) / 2)
        word_corners = word_corners[(offsets_px <= box_size_px / 2).all(axis=1)].astype(np.float32)
        if not len(word_corners):
            return []
        word_images = self._engine.crop_text_regions(crop, word_corners)
        words = self._recognize_words(word_images)
        # Text on a deck can be inverted. RapidOCR's orientation classifier also inverts upright numbers, such as 60.
        indices = [index for index, word in enumerate(words) if word.score < MIN_CONFIDENT_SCORE]
        inverted_words = self._recognize_words([cv2.rotate(word_images[index], cv2.ROTATE_180) for index in indices])
        for index, word in zip(indices, inverted_words, strict=True):
            if word.score > words[index].score + INVERSION_SCORE_MARGIN:
                words[index] = word
        indices = [index for index, word in enumerate(words) if word.score >= MIN_SCORE]
        return join_words([words[index] for index in indices], word_corners[indices])

    def _recognize_words(self, images: list[Array]) -> list[TextReading]:
        if not images:
            return []
        result = self._engine.recognize_txt(images)
        return [TextReading(text, float(score)) for text, score in zip(result.txts, result.scores, strict=True)]


def crop_hull(image: Array, corners: Array) -> tuple[Array, Array]:
    """Return the crop around `corners` (4, 2) with its long axis horizontal, and the box's size (2,) in that crop."""
    x, y, length_px, beam_px, angle_rad = fit_boxes_to_corners(corners[None])[0].tolist()
    box_size_px = np.array([length_px, beam_px])
    size_px = np.ceil(box_size_px + 2 * CROP_MARGIN * length_px).astype(int)
    matrix = cv2.getRotationMatrix2D((x, y), math.degrees(wrap_angle(np.array(angle_rad))), 1)
    matrix[:, 2] += size_px / 2 - (x, y)
    crop = cv2.warpAffine(image, matrix, size_px.tolist(), flags=cv2.INTER_CUBIC)
    scale = float(np.clip(size_px[0], *CROP_LENGTH_RANGE_PX) / size_px[0])
    interpolation = cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
    return cv2.resize(crop, None, fx=scale, fy=scale, interpolation=interpolation), box_size_px * scale


def join_words(words: Sequence[TextReading], corners: Array) -> list[TextReading]:
    """Join adjacent `words` of one line, because the text detector may split a prefix from its digits.

    `corners` (n, 4, 2) are clockwise from each word's top left corner.
    """
    lines: list[TextReading] = []
    line_ends: list[Array] = []
    for index in np.argsort(corners[:, 0, 0]):
        word = words[index]
        top_left, top_right, bottom_right, bottom_left = corners[index]
        height_px = math.dist(top_left, bottom_left)
        end = (top_right + bottom_right) / 2
        for line_index, line in enumerate(lines):
            gap_px, offset_px = np.abs((top_left + bottom_left) / 2 - line_ends[line_index])
            if gap_px < MAX_WORD_GAP * height_px and offset_px < height_px / 2:
                lines[line_index] = TextReading(f"{line.text} {word.text}", min(line.score, word.score))
                line_ends[line_index] = end
                break
        else:
            lines.append(word)
            line_ends.append(end)
    return lines


def vote_hull_number(views: Sequence[Sequence[TextReading]]) -> HullNumber:
    """Return the most likely number among the readings of one vessel's `views`.

    It is confident if it has the form of a registration, several views agree on it with high scores, no other
    registration has comparable support, and no view shows it as a part of a longer text.
    """
    readings_by_key: dict[str, list[TextReading]] = defaultdict(list)
    for view in views:
        best_readings = {
            normalize_hull_number(reading.text): reading for reading in sorted(view, key=lambda item: item.score)
        }
        for key, reading in best_readings.items():
            if CANDIDATE_PATTERN.fullmatch(key):
                readings_by_key[key].append(reading)
    if not readings_by_key:
        return HullNumber()
    totals = {key: sum(reading.score for reading in readings) for key, readings in readings_by_key.items()}
    registration_keys = [key for key in totals if REGISTRATION_PATTERN.fullmatch(key)]
    winner = max(registration_keys or totals, key=totals.__getitem__)
    readings = readings_by_key[winner]
    runner_up_total = max((totals[key] for key in registration_keys if key != winner), default=0)
    is_confident = (
        winner in registration_keys
        and sum(reading.score >= MIN_CONFIDENT_SCORE for reading in readings) >= MIN_CONFIDENT_VIEW_COUNT
        and runner_up_total <= MAX_RUNNER_UP_RATIO * totals[winner]
        and not any(winner in key for key in totals if key != winner)
    )
    text = unicodedata.normalize("NFKC", max(readings, key=lambda reading: reading.score).text)
    return HullNumber(re.sub(r"^\W+|\W+$", "", text).upper(), is_confident)
