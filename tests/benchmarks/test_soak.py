from benchmarks.soak import MB, Soak
from structout import Limits


def test_a_short_soak():
    limits = Limits(grammar_cache_bytes=4 * MB, mask_cache_bytes=4 * MB)
    outcomes, samples, faults = Soak(requests=500, schemas=50, limits=limits, backend="auto").run(threads=4)
    assert faults == []
    assert outcomes["valid"] > 300
    assert outcomes["bad spec refused"] > 0
    assert outcomes["cancelled"] > 0
    assert max(sample.stats["grammar_cache_bytes"] for sample in samples) <= limits.grammar_cache_bytes
    assert samples[-1].stats["grammar_cache_evictions"] > 0
    assert samples[-1].stats["mask_cache_evictions"] > 0
