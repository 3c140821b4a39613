"""What the names in an image folder say: its split, its classes, and which images are pairs."""

import re
from collections import Counter
from itertools import takewhile
from os.path import splitext
from string import digits
from unicodedata import normalize

import numpy as np

from rectiflow.data.points import hold_out
from rectiflow.errors import Refused, require

TRAIN_FOLDERS = {"train", "training"}
HELD_OUT_FOLDERS = {"test", "testing", "val", "valid", "validation"}


def split_names(names: list[str]) -> tuple[list[str], int, list[str]]:
    """The files with the held-out ones last, where those begin, and each file's class or ""."""
    tops = {name: name.split("/")[0].lower() for name in names}
    depth = int(bool(TRAIN_FOLDERS & {*tops.values()}))
    for top in HELD_OUT_FOLDERS & {*tops.values()}:
        require(depth, f"The folder {top} has no train folder beside it. Rename one or the other.")
    train, held_out = names, []
    if depth:
        train = [name for name in names if tops[name] in TRAIN_FOLDERS]
        held_out = [name for name in names if tops[name] in HELD_OUT_FOLDERS]
        for name in sorted(set(names) - {*train, *held_out}):
            require(
                "/" not in name,
                f"The folder {name.split('/')[0]} lies beside train, but is not test or val. Move"
                " it, or point data.path at the train folder.",
            )
    ordered, cut = np.array(train + held_out, dtype=object), len(train)
    if not held_out:
        cut = hold_out(ordered)
    classes = [name.split("/")[depth] if name.count("/") > depth else "" for name in ordered]
    # macOS stores accents decomposed, and a keyboard types them composed.
    return [*ordered], cut, [normalize("NFC", name) for name in classes]


def without_affixes(words: list[str]) -> list[str]:
    """Less what all begin and end with. A number is never cut, or 10 would meet 20."""

    def shared(words: list[str]) -> int:
        alike = takewhile(lambda letters: len({*letters}) == 1, zip(*words, strict=False))
        return len("".join(letters[0] for letters in alike).rstrip(digits))

    start = shared(words)
    end = shared([word[start:][::-1] for word in words])
    return [word[start : len(word) - end] for word in words]


def pair_keys(names: list[str]) -> dict[tuple[str, ...], str]:
    """Each name, by what is left of its folder and stem once the parts that all share are gone."""
    folders, _, stems = zip(*(normalize("NFC", n).rpartition("/") for n in names), strict=True)
    parts = without_affixes([*folders]), without_affixes([splitext(stem)[0] for stem in stems])
    keys = [
        tuple(re.sub(r"(?<!\d)0+(?=\d)", "", part) for part in both)
        for both in zip(*parts, strict=True)
    ]
    key, count = Counter(keys).most_common(1)[0]
    twins = [name for name, own in zip(names, keys, strict=True) if own == key]
    require(count == 1, f"{' and '.join(twins[:2])} would have the same partner. Remove one.")
    return dict(zip(keys, names, strict=True))


def paired_names(own: list[str], others: list[str]) -> list[str]:
    """For each of `others`, the name in `own` that goes with it."""
    ours, theirs = pair_keys(own), pair_keys(others)
    left = [
        name for a, b in [(ours, theirs), (theirs, ours)] for k, name in a.items() if k not in b
    ]
    if left:
        raise Refused(
            f"There is no partner for {len(left):,} image(s), as {min(left)}. Names"
            " must agree, apart from a prefix or suffix that a whole folder shares."
        )
    return [ours[key] for key in theirs]
