"""The words of one command, and numbers in them."""

from __future__ import annotations

import re

from ckgen.errors import InputError

LARGEST_NUMBER = 2**31 - 1

_WORD = re.compile(
    r"""\s*(?:
        (?<!\S) (?P<quoted> "[^"]*" | '[^']*' )
      | (?! [#|&<>)] | \d> | // ) (?P<bare> (?: -["'].["'] | =["'][^"']*["'] | \\[^"] | -& | [^\s"'`;|&<>\\] )+ )
    )""",
    re.VERBOSE,
)
_JSON_LINE_END = re.compile(r'(?:\\r)?\\n(?=")')
_LATER_FLAG = re.compile(r"\s--?[A-Za-z]\w*\s")


def split_words(text: str) -> list[str]:
    """Splits as a shell would, up to a comment, pipe, redirection or the end of a string that holds the command.

    Unlike a shell it takes `-#` and `-&` as flags, because logs and lists leave them unquoted.
    """
    text = _JSON_LINE_END.sub("", text)
    words, position = [], 0
    while match := _WORD.match(text, position):
        words.append(match["quoted"][1:-1] if match["quoted"] else re.sub(r"""\\(?=\W)|["']""", "", match["bare"]))
        position = match.end()
    rest = text[position:].lstrip()
    if rest.startswith(("'", '"', "`", "\\")) and _LATER_FLAG.search(rest):
        raise InputError(f"a quote is not closed at {shown(rest)}; close or remove it")
    return words


def integer(name: str, word: str, least: int) -> int:
    if not re.fullmatch(r"[+-]?[0-9]+", word):
        raise InputError(f"{name}: {shown(word)} is not a whole number; write digits only")
    if len(word) > 20 or int(word) > LARGEST_NUMBER:
        raise InputError(f"{name}: {shown(word)} is past the limit of {LARGEST_NUMBER:,}; split the problem")
    if int(word) < least:
        raise InputError(f"{name}: {word} is impossible; use at least {least}")
    return int(word)


def shown(word: str) -> str:
    """Text from a user's file, short and without control characters, for a message."""
    return repr(word if len(word) <= 60 else word[:57] + "...")
