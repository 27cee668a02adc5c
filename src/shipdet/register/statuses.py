"""The statuses of `shipdet match`, and the reasons for them."""

from enum import Enum, StrEnum


class Status(StrEnum):
    """The result of a check, in descending order of severity."""

    OVERSIZE = "oversize"
    UNLICENSED = "unlicensed"
    NO_AIS = "no_ais"
    UNDERSIZE = "undersize"
    NEW = "new"
    MOVED = "moved"
    MISSING = "missing"
    AMBIGUOUS = "ambiguous"
    INCONCLUSIVE = "inconclusive"
    NOT_COVERED = "not_covered"
    COMPLIANT = "compliant"


VIOLATIONS = (Status.OVERSIZE, Status.UNLICENSED, Status.NO_AIS)
LENGTHS = "It measures {length_m:.1f} m and is licensed for {licensed_length_m:.1f} m"


class Reason(Enum):
    """Why a check gave its status.

    Attributes:
        check: The reference that it was checked against: `license`, `ais` or `previous`.
        template: An English sentence, to be formatted with the fields of a `Finding`.
    """

    LENGTH_AGREES = "license", Status.COMPLIANT, f"{LENGTHS}."
    TOO_LONG = "license", Status.OVERSIZE, f"{LENGTHS}: longer by more than the measurement error."
    TOO_SHORT = "license", Status.UNDERSIZE, f"{LENGTHS}: shorter by more than the measurement error."
    LENGTH_UNCERTAIN = "license", Status.INCONCLUSIVE, f"{LENGTHS}, but the measurement is not precise enough."
    SCALE_UNRELIABLE = "license", Status.INCONCLUSIVE, f"{LENGTHS}, but the view, scale or detection is unreliable."
    NOT_MEASURED = "license", Status.INCONCLUSIVE, "It is licensed, but was not measured."
    NO_LICENSED_LENGTH = "license", Status.INCONCLUSIVE, "Its license states no length."
    NO_HULL_NUMBER = "license", Status.INCONCLUSIVE, "Its hull number is not known."
    UNRELATED_LIST = "license", Status.INCONCLUSIVE, "The license list has none of this survey's hull numbers."
    NOT_LISTED = "license", Status.UNLICENSED, "The license list does not have {hull_number}."
    SIMILAR_LICENSE = "license", Status.AMBIGUOUS, "The license list has a number that resembles {hull_number}."
    REPEATED_HULL_NUMBER = "license", Status.AMBIGUOUS, "Another vessel of this survey has the number {hull_number}."
    CONFLICTING_LICENSES = "license", Status.AMBIGUOUS, "The license list has several lengths for {hull_number}."

    AIS_MATCHED = "ais", Status.COMPLIANT, "It transmits AIS as {mmsi}."
    AIS_ABSENT = "ais", Status.NO_AIS, "The AIS log covers this time and area, and has no target for it."
    AIS_CONTESTED = "ais", Status.AMBIGUOUS, "An AIS target may be this vessel or another."
    AIS_SIZE_DIFFERS = "ais", Status.AMBIGUOUS, "The AIS target at its position, {mmsi}, reports another length."
    AIS_DOUBTFUL_DETECTION = "ais", Status.INCONCLUSIVE, "It has no AIS target, but the detection needs confirmation."
    AIS_NO_POSITION = "ais", Status.INCONCLUSIVE, "Its time or position is too uncertain to find its AIS target."
    AIS_NOT_COVERED = "ais", Status.NOT_COVERED, "The AIS log does not cover this time and area."

    UNCHANGED = "previous", Status.COMPLIANT, "It is where vessel {previous_id} of the earlier survey was."
    PREVIOUSLY_VISIBLE = "previous", Status.COMPLIANT, "The earlier survey did not list it, but its images show it."
    ARRIVED = "previous", Status.NEW, "The earlier survey covered this position, and did not find it."
    DEPARTED = "previous", Status.MISSING, "Vessel {previous_id} of the earlier survey is no longer here."
    MOVED = "previous", Status.MOVED, "It is {distance_m:.0f} m from its position in the earlier survey."
    MOVED_BY_SIZE = (
        "previous",
        Status.MOVED,
        "Only vessel {previous_id}, {distance_m:.0f} m away, had its size.",
    )
    OVERLAPS_OTHER = "previous", Status.AMBIGUOUS, "The other survey has a different outline at this position."
    STILL_VISIBLE = (
        "previous",
        Status.INCONCLUSIVE,
        "The earlier vessel {previous_id} is visible, but not listed.",
    )
    DOUBTFUL_DETECTION = "previous", Status.INCONCLUSIVE, "Only one survey lists it, and the detection is doubtful."
    NOT_COVERED_EARLIER = "previous", Status.NOT_COVERED, "The earlier survey did not cover this position."
    NOT_COVERED_NOW = "previous", Status.NOT_COVERED, "This survey did not cover the earlier vessel {previous_id}."

    def __init__(self, check: str, status: Status, template: str) -> None:
        self.check = check
        self.status = status
        self.template = template
        self.rank = list(Status).index(status)
