import calendar
import datetime
import ipaddress
import json
import random
import re
import shutil
import subprocess
import uuid
from email.headerregistry import Address
from urllib.parse import urlsplit

import jsonschema_rs
import pydantic
import pytest

from structout.limits import Limits
from structout.meter import Meter
from structout.pattern.automaton import matches
from structout.schema.compile import normalize
from structout.schema.form import String
from structout.schema.formats import format_shape, negated
from tests.support.terms import draw

URIS = [
    "https://user:pw@www.example.com:8443/a/b%20c;v=1?q=a+b&r=/x?#top",
    "http://localhost:3000",
    "http://192.168.0.1/",
    "http://[2001:db8::1]:80/",
    "HTTPS://r3---sn.3m.com./",
    "file:///etc/hosts",
    "file://C:/Users",
    "mailto:ada@example.com",
    "urn:isbn:0451450523",
    "s3://bucket.1/key",
    "sqlite:///app.db",
    "data:image/png;base64,iVBO+/==",
]
REFERENCES = [*URIS, "", "#/a", "?q", "../a/b:c", "/a//b", "//example.com/a"]
HOSTS = ["localhost", "a.b", "3m.com", "a--b.c", "db.cluster-c1a2b3.us-east-1.rds.amazonaws.com", "a" * 63 + ".com"]
EMAILS = ["a@b.co", "o'neil+tag@mail.example.co.uk", "christopher.alexander.montgomery+newsletter@example.com"]
ORDINARY = {
    "date": ["2024-02-29", "2000-02-29", "0001-01-01", "9999-12-31"],
    "time": ["00:00:00Z", "23:59:59.123456789-08:00"],
    "date-time": ["2024-02-29T12:30:00Z", "1985-04-12T23:20:50.52+05:30"],
    "duration": ["P1D", "P3Y6M4DT12H30M5S", "PT36H", "P2W", "PT31536000S", "P1YT1S"],
    "email": [*EMAILS, "a" * 64 + "@example.com"],
    "idn-email": [*EMAILS, "josé@correo.es", "실례@실례.테스트", "用户@例子.广告"],
    "hostname": [*HOSTS, ".".join(["a" * 63] * 4)[:253]],
    "idn-hostname": [*HOSTS, "münchen.de", "пример.рф", "例え.テスト", "παράδειγμα.gr"],
    "ipv4": ["0.0.0.0", "255.255.255.255", "10.0.20.199"],
    "ipv6": ["::", "::1", "1::", "1:2:3:4:5:6:7:8", "1:2:3:4:5:6:7::", "::ffff:1.2.3.4", "1:2:3:4:5:6:1.2.3.4"],
    "uri": URIS,
    "uri-reference": REFERENCES,
    "iri": [*URIS, "https://münchen.de/straße?q=水#é"],
    "iri-reference": [*REFERENCES, "/straße"],
    "uuid": ["123e4567-E89B-12d3-a456-426614174000"],
    "uri-template": ["", "https://example.com/{user.id}/x{?q,page:3}{/path*}"],
    "json-pointer": ["", "/", "/a~1b/0/~0 é"],
    "relative-json-pointer": ["0", "1/a", "12#"],
    "regex": ["", "^/api/(.*)$", r"^[a-zA-Z0-9._%+-]+@[\w.-]+\.[a-z]{2,}$", r"(?:(a|b(c)?){1,20}?|\bx)*", "[^'\"]"],
}
TRAPS = {
    "date": ["0000-01-01", "1900-02-29", "2023-02-29", "2024-04-31"],
    "time": ["23:59:60Z", "24:00:00Z", "10:00:00", "10:00:00z", "10:00:00.1234567890Z"],
    "duration": ["P", "PT", "P1Y1D", "P1Y1W", "P" + "9" * 30 + "D"],
    "email": ["a" * 65 + "@b.c", "a..b@c.d", ".a@b.c", "a.@b.c", "a@xn--a.com", "a@b-.c"],
    "hostname": ["", "a.", "-a", "a" * 64, "xn--a", "ab--c", ".".join(["a" * 63] * 4)[:254]],
    "ipv4": ["256.0.0.1", "01.2.3.4", "1.2.3"],
    "ipv6": ["1::2::3", "1:2:3:4:5:6:7", "1:2:3:4::5:6:7:8", "::1%eth0"],
    "uri": ["a", "http:", "http://", "http://a:65536", "http://1.2.3.999", "http://XN--a", "http://a/%", "a:b c"],
    "regex": ["(", "a**", "[z-a]", "a{2,1}", "\\", "^*"],
}
PYTHON_PARSERS = {
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "date-time": datetime.datetime.fromisoformat,
    "duration": pydantic.TypeAdapter(datetime.timedelta).validate_python,
    "email": lambda text: Address(addr_spec=text),
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "uuid": uuid.UUID,
    "regex": re.compile,
    **dict.fromkeys(["hostname", "idn-hostname"], lambda text: text.encode("idna")),
    **dict.fromkeys(["uri", "uri-reference", "iri", "iri-reference"], lambda text: urlsplit(text).port),
}
JAVASCRIPT = """
const date = text => new Date(text).toISOString(), url = text => new URL(text);
const reference = text => new URL(text, "https://example.com/"), host = text => url(`http://${text}.com`);
const parsers = {
  date, "date-time": date, time: text => date(`2000-01-01T${text}`), regex: RegExp, ipv6: text => url(`http://[${text}]`),
  uri: url, iri: url, "uri-reference": reference, "iri-reference": reference, hostname: host, "idn-hostname": host,
};
const samples = JSON.parse(require("fs").readFileSync(0, "utf8"));
for (const [name, parse] of Object.entries(parsers))
  for (const text of samples[name]) try { parse(text) } catch { console.log(name, text) }
"""


def allows(name, text):
    shape = format_shape(name)
    return matches(shape.term, text) and len(text) <= (shape.max_length or len(text))


def samples(name, count=400):
    rng, shape = random.Random(name), format_shape(name)
    drawn = (draw(shape.term, rng) for _ in range(count))
    return [text for text in drawn if len(text) <= (shape.max_length or len(text))]


def validator(name):
    return jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True)


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_values_are_allowed_by_a_plain_term(name):
    assert format_shape(name).term.plain
    assert [text for text in ORDINARY[name] if not allows(name, text)] == []


@pytest.mark.parametrize("name", TRAPS)
def test_traps_are_not_allowed(name):
    assert [text for text in TRAPS[name] if allows(name, text)] == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ORDINARY)
def test_samples_are_valid_and_parse_in_python(name):
    is_valid = validator(name).is_valid
    for text in samples(name):
        assert is_valid(text), text
        assert not matches(negated(name), text), text
        PYTHON_PARSERS.get(name, str)(text)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_samples_parse_in_javascript():
    texts = json.dumps({name: samples(name) for name in ORDINARY})
    assert (
        subprocess.run(["node", "-e", JAVASCRIPT], input=texts, capture_output=True, text=True, check=True).stdout == ""
    )


@pytest.mark.parametrize("name", ORDINARY)
def test_near_misses_are_judged_safely_in_both_directions(name):
    rng, is_valid, surely_invalid = random.Random(name), validator(name).is_valid, 0
    for _ in range(600):
        text = rng.choice(ORDINARY[name] + TRAPS.get(name, []))
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", *'0169aTzZ.:-+/%#@ {}[]()*~_é\n"<']) + text[at + rng.randint(0, 1) :]
        if matches(negated(name), text):
            surely_invalid += 1
            assert not is_valid(text), text
        if allows(name, text):
            assert is_valid(text), text
    assert surely_invalid


@pytest.mark.parametrize(
    ("name", "other"), [("date", "date-time"), ("ipv4", "ipv6"), ("email", "uuid"), ("hostname", "uri")]
)
def test_formats_that_share_a_one_of_exclude_each_other(name, other):
    assert all(matches(negated(other), text) for text in ORDINARY[name])
    assert all(matches(negated(name), text) for text in ORDINARY[other])


def test_every_leap_year_and_no_other_has_a_leap_day():
    assert all(allows("date", f"{year:04}-02-29") == calendar.isleap(year) for year in range(1, 10_000))


def test_an_email_address_fits_in_254_characters():
    assert format_shape("email").term.max_length <= 254


@pytest.mark.parametrize("name", ["int32", "URI", "url", ""])
def test_other_formats_are_annotations(name):
    assert normalize({"type": "string", "format": name}).root.shapes == (String(),)


def test_building_a_format_is_not_charged_to_the_spec_that_asks_first():
    format_shape.cache_clear()
    with Meter(Limits(work=1, regex_size=1, depth=1)):
        assert format_shape("iri") is format_shape("iri")
