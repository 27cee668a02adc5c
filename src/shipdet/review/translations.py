"""The wording of reports, from the message catalogs in `locales/`."""

import tomllib
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from shipdet.register.corrections import Correction, CorrectionAction
from shipdet.register.findings import Finding, describe_finding
from shipdet.register.length_classes import list_length_classes
from shipdet.register.statuses import Reason

LANGUAGES = ("en", "zh")

type Messages = dict[str, Any]


@cache
def load_messages(language: str) -> Messages:
    """Return the catalog of one of `LANGUAGES`."""
    return tomllib.loads((Path(__file__).parent / "locales" / f"{language}.toml").read_text(encoding="utf-8"))


def describe_correction(correction: Correction, messages: Messages) -> str:
    """Return what `correction` did to its vessel."""
    if correction.action is CorrectionAction.REJECT and (primary_id := correction.values.get("suspected_duplicate_of")):
        return messages["actions"]["merge"].format(id=primary_id)
    changes = {**correction.values, **correction.attributes}
    if class_name := correction.values.get("class_name"):
        changes["class_name"] = messages["class_names"].get(class_name, class_name)
    is_moved = [changes.pop(name) for name in ("latitude", "longitude") if name in changes]
    parts = [
        messages["change"].format(
            field=messages["fields"].get(name, name), value=messages["cleared"] if value in (None, "") else value
        )
        for name, value in changes.items()
    ]
    if correction.action is not CorrectionAction.EDIT or not (parts or is_moved or correction.box):
        parts.insert(0, messages["actions"][correction.action])
    elif is_moved or (correction.box and not parts):
        parts.append(messages["actions"]["move"])
    if correction.conflicting_reviewer:
        parts.append(messages["conflict"].format(reviewer=correction.conflicting_reviewer))
    return messages["separator"].join(parts)


def label_finding(finding: Finding, messages: Messages) -> str:
    """Return the name of the status of `finding`, or its cause if that is only an unknown hull number."""
    reasons = {reason for reason in finding.reasons if reason.status is finding.status}
    return messages["no_hull_number"] if reasons == {Reason.NO_HULL_NUMBER} else messages["statuses"][finding.status]


def translate_length_classes(limits_m: Sequence[float], messages: Messages) -> dict[str, str]:
    """Return the name in `messages` of each length class that `limits_m` separates, and of the empty class."""
    templates = messages["length_classes"]
    names = [
        templates["first"].format(high=limits_m[0]),
        *(templates["inner"].format(low=low, high=high) for low, high in pairwise(limits_m)),
        templates["last" if len(limits_m) > 1 else "last_inclusive"].format(low=limits_m[-1]),
    ]
    return dict(zip(list_length_classes(limits_m), names, strict=True)) | {"": templates["none"]}


def translate_finding(finding: Finding, messages: Messages) -> str:
    """Return the reasons of `finding` in the language of `messages`, or in English if one has no translation."""
    reasons = sorted(finding.reasons, key=lambda reason: reason.rank)
    templates = [messages.get("reasons", {}).get(reason.name) for reason in reasons]
    if not all(templates):
        return describe_finding(finding)
    return "".join(template.format(**finding._asdict()) for template in templates)
