"""Regexes for texts that both the formats of JSON Schema and the types of Python are made of."""

HEX = "[0-9a-fA-F]"

_DAY = r"(0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8])"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
DATE = rf"(([1-9]\d{{3}}|0([1-9]\d\d|0([1-9]\d|0[1-9])))-({_DAY})|(\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
MINUTE = r"([01]\d|2[0-3]):[0-5]\d"

OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
IPV4 = rf"{OCTET}(\.{OCTET}){{3}}"


def ipv6(groups: int = 8, tail: str = "") -> str:
    """So many groups of hex digits, of which `::` may stand for one or more, and then `tail`."""
    group = f"{HEX}{{1,4}}"

    def after_gap(room: int) -> str:
        if tail:
            return f"({group}:){{0,{room}}}"
        return f"({group}(:{group}){{0,{room - 1}}})?" if room else ""

    rest = f"(:{group}{':' if tail else ''}|::)"
    for room in range(1, groups - 1):
        rest = f"(:{group}{rest}|::{after_gap(room)})"
    return f"({group}{rest}|::{after_gap(groups - 1)}){tail}"


IPV6 = f"({ipv6()}|{ipv6(6, IPV4)})"
