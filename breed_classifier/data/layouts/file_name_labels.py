"""Labels from file names, such as `cat.12.jpg` or `Red_Sindhi_3.jpg`."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from breed_classifier.common.class_names import normalize_class_name
from breed_classifier.common.errors import UserError
from breed_classifier.data.layouts.names import is_device_name, parse_split_name
from breed_classifier.data.layouts.values import Sample

_NAME_AND_NUMBER = re.compile(r"(\D+?)[\s._(-]*\d+\)?")
_MIN_MATCHING_FRACTION = 0.9


def extract_pattern_value(match: re.Match[str] | None) -> str:
    """Return the first capture group that matched, or the whole match if the regex has none."""
    if not match:
        return ""
    return next(filter(None, match.groups()), "") if match.re.groups else match[0]


def apply_label_pattern(samples: Sequence[Sample], pattern: str) -> list[Sample]:
    """Label by a regex, searched in the file name, or in the whole path if it holds a `/`."""
    labeled = []
    for sample in samples:
        text = sample.path.as_posix() if "/" in pattern else sample.path.name
        label = extract_pattern_value(re.search(pattern, text)).strip()
        reason = "" if label else "no label: label_pattern does not match its name"
        labeled.append(replace(sample, label=label, skip_reason=reason))
    if samples and not any(sample.label for sample in labeled):
        raise UserError(
            f"--label-pattern {pattern!r} matches no file name, such as {samples[0].path.name!r}"
        )
    return labeled


def infer_file_name_labels(samples: Sequence[Sample], known: Collection[str]) -> list[Sample]:
    """Return `samples` labelled if nearly all names are a class and a number, or else nothing."""
    labels = [_parse_label(sample.path.stem) for sample in samples]
    pairs = zip(labels, samples, strict=True)
    training = [label for label, sample in pairs if sample.split in ("", "train")]
    counts = Counter(map(normalize_class_name, filter(None, training or labels)))
    repeated_counts = [count for count in counts.values() if count > 1]
    is_known = bool(counts) and counts.keys() <= set(map(normalize_class_name, known))
    is_regular = sum(repeated_counts) >= _MIN_MATCHING_FRACTION * len(training or labels)
    if not is_known and not (is_regular and len(repeated_counts) > 1):
        return []
    if len(counts) == 1 and (name := next((s.label for s in samples if s.label), "")):
        prefix = next(filter(None, training or labels))
        raise UserError(
            f"the class could be {name!r}, after the directory, or {prefix!r}, after the file "
            f"names. Pass --label-pattern '/({re.escape(name)})/', or rename the directory to "
            f"{prefix!r}."
        )
    return [
        replace(sample, label=label, skip_reason="")
        if normalize_class_name(label) in counts
        else replace(sample, label="")
        for sample, label in zip(samples, labels, strict=True)
    ]


def _parse_label(stem: str) -> str:
    match = _NAME_AND_NUMBER.fullmatch(stem)
    label = match[1].strip(" ._-(") if match else ""
    return "" if is_device_name(label) or parse_split_name(label) == "test" else label
