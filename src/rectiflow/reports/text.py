"""Keeping the user's text as text, in each format that it is written to."""

import re

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
LATEX |= {"±": r"$\pm$", "≈": r"$\approx$", "–": "--"} | {c: f"\\{c}" for c in "&%$#_{}"}
LATEX |= {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "₂": "$_2$"}
GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
LATEX |= {c: f"$\\{name}$" for c, name in zip("αβγδεζηθικλμνξπρστ", GREEK.split(), strict=True)}


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    formula = re.match(r"\s*[=+\-@]|[\t\r]", text) and not re.fullmatch(r"[+-]?[\d.]+", text)
    return f"'{text}" if formula else text


def console_text(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", console_text(text))


def latex_text(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in console_text(text))
