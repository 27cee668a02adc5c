"""The error of one vessel's refined box, predicted from its score and its length.

The constants are fitted on validation images of small craft and of large ships. See docs/measuring.md.
"""

from shipdet.survey.sources.detections import DetectionSource

TYPICAL_SCORE = 0.65
TYPICAL_LENGTH_M = 10.0
TYPICAL_LENGTH_STD = 0.058  # relative, at `TYPICAL_SCORE` and `TYPICAL_LENGTH_M`
SCORE_EXPONENT = 2
LENGTH_EXPONENT = 1 / 3  # the ambiguous parts of a hull, such as a motor or a bow rail, grow more slowly than it does
MIN_STD_RATIO = 0.4
MAX_STD_RATIO = 3.0


def predict_box_stds(source: DetectionSource, score: float, length_m: float) -> tuple[float, float]:
    """Return the relative standard deviations of the length and the beam of one vessel's box from `source`."""
    length_std, beam_std = source.size_stds
    if source.is_fine_tuned:  # training on a model's own boxes raises its scores, but not its accuracy
        score = min(score, TYPICAL_SCORE)
    return predict_length_std(length_std, score, length_m) if source.refiner else length_std, beam_std


def predict_length_std(model_std: float, score: float, length_m: float) -> float:
    """Return the relative standard deviation of a refined length.

    Args:
        model_std: That of all vessels in the model's validation images.
        score: The vessel's refined score, which includes the refiner's estimate of the box's IoU with the hull.
        length_m: The vessel's approximate length.
    """
    ratio = ((1 - score) / (1 - TYPICAL_SCORE)) ** SCORE_EXPONENT * (TYPICAL_LENGTH_M / length_m) ** LENGTH_EXPONENT
    ratio = min(max(ratio, MIN_STD_RATIO), MAX_STD_RATIO)
    if ratio >= 1:
        return model_std * ratio
    # A low `model_std` already reflects high scores or long vessels, so `ratio` must not reduce it a second time.
    return min(model_std, max(model_std, TYPICAL_LENGTH_STD) * ratio)
