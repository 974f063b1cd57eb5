from benchmarks.soak import MB, Sample, Soak, levels_off
from structout import Limits


def test_a_short_soak():
    limits = Limits(grammar_cache_bytes=4 * MB, mask_cache_bytes=4 * MB)
    outcomes, samples, faults, slowest, _ = Soak(requests=500, schemas=50, limits=limits, backend="auto").run(threads=4)
    assert faults == []
    assert outcomes["valid"] > 300
    assert outcomes["bad spec refused"] > 0
    assert outcomes["cancelled"] > 0
    assert min(slowest["grammar_init"], slowest["masks of schemas"], slowest["accept_tokens"]) > 0
    assert max(sample.stats["grammar_cache_bytes"] for sample in samples) <= limits.grammar_cache_bytes
    assert samples[-1].stats["grammar_cache_evictions"] > 0
    assert samples[-1].stats["mask_cache_evictions"] > 0


def _samples(resident_mb, caches_mb):
    stats = {"grammar_cache_evictions": 1, "mask_cache_evictions": 1}
    sizes = enumerate(zip(resident_mb, caches_mb, strict=True), 1)
    return [Sample(1000 * at, resident * MB, resident * MB, caches * MB, stats) for at, (resident, caches) in sizes]


def test_only_growth_in_the_second_half_that_the_caches_do_not_explain_is_creep():
    limits = Limits(grammar_cache_bytes=32 * MB, mask_cache_bytes=32 * MB)
    assert levels_off(_samples([50, 100, 101, 102], [30, 64, 64, 64]), limits)[0]
    assert levels_off(_samples([30, 45, 60, 75], [15, 30, 45, 60]), limits)[0]
    assert not levels_off(_samples([50, 100, 105, 110], [30, 64, 64, 64]), limits)[0]
