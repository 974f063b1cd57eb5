"""Pleasant things for samples to say. The grammar has the last word on each."""

import re
from collections.abc import Callable
from random import Random
from uuid import UUID

WORDS = (
    *("oak", "sky", "fern", "lake", "moss", "pine", "amber", "cedar", "coral", "delta", "maple", "river", "stone"),
    *("canyon", "garden", "harbor", "meadow", "orchid", "summit", "willow", "compass", "lantern", "orchard"),
)
SENTENCES = (
    "Here is what I found.",
    "The river runs past the old mill.",
    "Everything is on schedule.",
    "A short walk leads to the garden.",
    "The report is ready for review.",
)
_GIVEN = ("Alice", "Amir", "Carlos", "Elena", "Grace", "Kenji", "Maya", "Noah", "Priya", "Tomas")
_FAMILY = ("Baker", "Chen", "Garcia", "Jensen", "Khan", "Novak", "Okafor", "Rossi", "Sato", "Weber")

Phrase = Callable[[Random], str]


def _any_of(*texts: str) -> Phrase:
    return lambda rng: rng.choice(texts)


word = _any_of(*WORDS)


def _date(rng: Random) -> str:
    return f"{rng.randint(2019, 2026)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"


def _time(rng: Random) -> str:
    return f"{rng.randint(7, 20):02}:{rng.randrange(0, 60, 5):02}:00Z"


def _email(rng: Random) -> str:
    return f"{rng.choice(_GIVEN)}.{rng.choice(_FAMILY)}@example.com".lower()


def _host(rng: Random) -> str:
    return f"{word(rng)}.example.com"


def _url(rng: Random) -> str:
    return f"https://example.com/{word(rng)}"


def _person(rng: Random) -> str:
    return f"{rng.choice(_GIVEN)} {rng.choice(_FAMILY)}"


FORMATS: dict[str, Phrase] = {
    "date": _date,
    "date-time": lambda rng: f"{_date(rng)}T{_time(rng)}",
    "time": _time,
    "duration": lambda rng: f"PT{rng.randint(1, 9)}H{rng.randrange(5, 60, 5)}M",
    **dict.fromkeys(("email", "idn-email"), _email),
    "uuid": lambda rng: str(UUID(int=rng.getrandbits(128), version=4)),
    **dict.fromkeys(("uri", "uri-reference", "iri", "iri-reference"), _url),
    "ipv4": lambda rng: f"192.0.2.{rng.randint(1, 254)}",
    "ipv6": lambda rng: f"2001:db8::{rng.randint(1, 0xFFF):x}",
    **dict.fromkeys(("hostname", "idn-hostname"), _host),
    "uri-template": lambda rng: f"{_url(rng)}/{{id}}",
    "json-pointer": lambda rng: f"/{word(rng)}/{rng.randint(0, 9)}",
    "relative-json-pointer": lambda rng: f"{rng.randint(0, 3)}/{word(rng)}",
    "regex": lambda rng: f"^{word(rng)}[0-9]+$",
}

_STRINGS: dict[str, Phrase] = {
    topic: phrase
    for topics, phrase in {
        "email mail": _email,
        "url uri link href website homepage": _url,
        "host hostname domain": _host,
        "date birthday dob deadline": _date,
        "timestamp datetime time created updated": FORMATS["date-time"],
        "uuid guid": FORMATS["uuid"],
        "ip": FORMATS["ipv4"],
        "id code sku": lambda rng: f"{rng.choice('ABCDEFGH')}{rng.randint(100, 9999)}",
        "name author owner customer person recipient sender": _person,
        "firstname givenname": _any_of(*_GIVEN),
        "lastname familyname surname": _any_of(*_FAMILY),
        "username login": lambda rng: rng.choice(_GIVEN).lower(),
        "city location destination origin": _any_of("Lisbon", "Nairobi", "Osaka", "Oslo", "Paris", "Toronto"),
        "country": _any_of("Brazil", "Canada", "Japan", "Kenya", "Norway", "Portugal"),
        "address street": lambda rng: f"{rng.randint(2, 180)} {word(rng).title()} Street",
        "zip zipcode postcode postalcode": lambda rng: str(rng.randint(10000, 99999)),
        "phone telephone phonenumber": lambda rng: f"+1 202 555 01{rng.randint(0, 99):02}",
        "currency": _any_of("EUR", "JPY", "USD"),
        "language locale lang": _any_of("en", "fr", "ja"),
        "color colour": _any_of("blue", "green", "orange"),
        "version": lambda rng: f"{rng.randint(1, 4)}.{rng.randint(0, 12)}.{rng.randint(0, 5)}",
        "file filename path": lambda rng: f"{word(rng)}.txt",
        "title label subject": lambda rng: f"{word(rng)} {word(rng)}".title(),
        "description summary text message comment note notes content body reason answer": _any_of(*SENTENCES),
    }.items()
    for topic in topics.split()
}
_RANGES = {
    topic: span
    for topics, span in {
        "age": (18, 80),
        "year": (1990, 2026),
        "month count quantity days hours rating": (1, 9),
        "day": (1, 28),
        "id": (100, 9999),
        "port": (3000, 9000),
        "latitude lat": (-60, 60),
        "longitude lon lng": (-170, 170),
    }.items()
    for topic in topics.split()
}
_OF_A_PERSON = {"full", "user", "customer", "author", "contact", "person", "people", "employee", "member", "owner"}


def _topics(key: str) -> list[str]:
    """What a key may be about, the likeliest first: `homeZipCode` gives zipcode, code, zip and home."""
    parts = [part.lower() for part in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)]
    if parts[1:] and parts[-1] == "name" and parts[-2].removesuffix("s") not in _OF_A_PERSON:
        return [parts[-2] + "name", parts[-2]]
    return ["".join(parts[-2:]), *reversed(parts)]


def string_for(key: str) -> Phrase:
    return next((_STRINGS[topic] for topic in _topics(key) if topic in _STRINGS), word)


def range_for(key: str) -> tuple[int, int]:
    return next((_RANGES[topic] for topic in _topics(key) if topic in _RANGES), (1, 100))
