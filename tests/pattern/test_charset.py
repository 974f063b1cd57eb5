import random
from itertools import islice

from structout.pattern.charset import ALL_CHARS, CharSet, plainness

POINTS = [0, 1, 2, 96, 97, 98, 0xD7FE, 0xD7FF, 0xD800, 0xDC00, 0xDFFF, 0xE000, 0xE001, 0x10FFFE, 0x10FFFF]
SCALARS = {point for point in POINTS if not 0xD800 <= point < 0xE000}


def random_set(rng):
    ranges = [(rng.choice(POINTS), rng.choice(POINTS)) for _ in range(rng.randint(0, 4))]
    return CharSet.of_ranges(ranges), {point for point in SCALARS if any(low <= point <= high for low, high in ranges)}


def test_operations_agree_with_sets_and_have_one_form():
    rng = random.Random(0)
    for _ in range(1000):
        (a, in_a), (b, in_b) = random_set(rng), random_set(rng)
        results = [a, a | b, a & b, a - b, a ^ b, ~a]
        expected = [in_a, in_a | in_b, in_a & in_b, in_a - in_b, in_a ^ in_b, SCALARS - in_a]
        for result, points in zip(results, expected, strict=True):
            assert {point for point in POINTS if chr(point) in result} == points
            assert list(result.bounds) == sorted(set(result.bounds))
            assert not result.overlaps(0xD800, 0xDFFF)


def test_members_come_plainest_first():
    assert "".join(CharSet.of('\n" é-Z9b')) == 'b9Z- "é\n'
    first = list(islice(ALL_CHARS, 300))
    assert first == sorted(first, key=plainness)
    assert len(ALL_CHARS) == 0x110000 - 0x800
