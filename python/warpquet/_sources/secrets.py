"""Keeps credentials out of names and messages."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

# A secret key may hold a slash, so a colon that no port follows begins a password too.
USER = re.compile(r"(?<=://)([^/?#\s]*|(?<=s3://)[^/:\s]*:[^@\s]*|[^/:?#\s\[]*:(?!\d+/|:)[^@\s]*)@")
# A question mark in a key or a pattern is no query.
QUERY = re.compile(r"(https?://[^?#]*)[?#].*|(://[^?]*)\?[\w.-]+=.*", re.DOTALL)
# In a message, a URL ends at a space or at a closing quote.
QUERY_IN_MESSAGE = re.compile(r"(?:(https?://[^\s?#]*)[?#]|(://[^\s?]*)\?[\w.-]+=)(?:[^\s'\"]|'+(?=[\w%]))*")
SECRET_OPTION = re.compile(r"key|secret|token|pass|credential|auth|cookie|header|params|sig|connection_string", re.I)
SHORTEST_SECRET = 4


def redact(url: str) -> str:
    """Removes the user, the password and the query."""
    return QUERY.sub(r"\1\2", USER.sub("", url))


def s3_keys_in(url: str) -> dict[str, str]:
    """pyarrow's way to give S3 its keys is before the bucket. They get the names of s3fs's options."""
    if (user := USER.search(url)) is None:
        return {}
    key, _, secret = map(unquote, user[1].partition(":"))
    return {"key": key, "secret": secret}


def secrets_in(options: Any, is_secret: bool = False) -> Iterator[str]:
    """The credentials in storage options, and in URLs among them."""
    if isinstance(options, Mapping):
        for name, value in options.items():
            yield from secrets_in(value, is_secret or bool(SECRET_OPTION.search(str(name))))
    elif isinstance(options, list | tuple):
        for value in options:
            yield from secrets_in(value, is_secret)
    elif isinstance(options, str):
        if is_secret:
            yield from (options, *options.split()[1:])
        for user in USER.findall(options):
            yield from user.split(":", 1)
        for url in QUERY.finditer(options):
            yield from re.findall(r"=([^&]+)", url[0].partition("?")[2])


def scrub(text: str, options: Any) -> str:
    """Somebody else's message, without the credentials that `options` hold."""
    forms = {form for secret in secrets_in(options) for form in (secret, unquote(secret), quote(secret, safe=""))}
    text = QUERY_IN_MESSAGE.sub(r"\1\2", USER.sub("", text))
    for form in sorted(forms, key=len, reverse=True):
        if len(form) >= SHORTEST_SECRET:
            text = text.replace(form, "***")
    return text
