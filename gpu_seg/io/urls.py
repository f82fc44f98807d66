"""URLs with credentials: separating the secrets, and removing them from text."""

import re
from typing import NamedTuple
from urllib.parse import unquote

MIN_SECRET_LENGTH = 4  # a shorter value would match ordinary words of a message

_CHAIN_SEPARATOR = re.compile(r"::(?=[a-z][\w+.-]*(?:://|::))", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(:\d*)?")
_URL_IN_TEXT = re.compile(r"[a-z][a-z\d+.-]*://[^\s'\"<>]+", re.IGNORECASE)


class SplitUrl(NamedTuple):
    """One link of an fsspec chain such as `simplecache::https://host/a.zarr`."""

    public: str
    """Without user information, query and fragment."""
    user_info: str = ""
    query: str = ""

    @property
    def protocol(self) -> str:
        return self.public.partition("://")[0].lower()


def is_url(location: str) -> bool:
    return "://" in location


def split_url(url: str) -> list[SplitUrl]:
    """Return the links of `url`, outermost first."""
    return [_split_link(link) for link in _CHAIN_SEPARATOR.split(url)]


def redact_url(location: str) -> str:
    """Return a path as it is, and a URL without its user information and query."""
    if not is_url(location):
        return location
    return "::".join(link.public for link in split_url(location)).rstrip("/")


def redact_text(text: str, location: str = "") -> str:
    """Remove the credentials of every URL in `text`, and any other copy of `location`'s."""
    if is_url(location):
        text = text.replace(location, redact_url(location))
    text = _URL_IN_TEXT.sub(lambda match: redact_url(match[0]), text)
    for link in split_url(location) if is_url(location) else ():
        values = [parameter.split("=", 1)[-1] for parameter in link.query.split("&")]
        for secret in (link.user_info.split(":", 1)[-1], *values):
            if len(secret) >= MIN_SECRET_LENGTH:
                text = text.replace(secret, "***").replace(unquote(secret), "***")
    return text


def _split_link(link: str) -> SplitUrl:
    scheme, separator, rest = link.partition("://")
    if not separator:
        return SplitUrl(link)
    authority = re.split("[/?#]", rest)[0]
    # A password with an unescaped "/", "?" or "#" leaves something that is no host and port.
    is_cut = not _HOST_AND_PORT.fullmatch(authority.rpartition("@")[2])
    user_info = (rest if is_cut else authority).rpartition("@")[0]
    rest = rest.removeprefix(f"{user_info}@").partition("#")[0]
    address, _, query = rest.partition("?")
    return SplitUrl(f"{scheme}://{address}", user_info, query)
