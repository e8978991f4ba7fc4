from oarlock.program import HOST, Device
from oarlock.runtime.autotune.variant_cache import CacheEntry, VariantCache

GPU = Device("cuda", 0)


def test_recently_used_entry_is_not_evicted():
    cache, evicted = VariantCache({HOST: 100}), []
    cache.add_entry(CacheEntry(HOST, 40, 1.0, lambda: evicted.append("idle")))
    cache.add_entry(CacheEntry(HOST, 40, 9.0, lambda: evicted.append("busy")))

    assert not cache.free_space(HOST, 70, unused_since=5.0)
    assert evicted == []
    assert cache.free_space(HOST, 50, unused_since=5.0)
    assert (evicted, cache.used_bytes[HOST]) == (["idle"], 40)


def test_each_device_has_its_own_capacity():
    cache, evicted = VariantCache({HOST: 100, GPU: 1000}), []
    cache.add_entry(CacheEntry(HOST, 100, 1.0, lambda: evicted.append(HOST)))
    cache.add_entry(CacheEntry(GPU, 600, 2.0, lambda: evicted.append(GPU)))

    assert cache.free_space(GPU, 400, unused_since=0.0)
    assert cache.free_space(GPU, 500, unused_since=5.0)
    assert not cache.free_space(GPU, 1001, unused_since=5.0)
    assert evicted == [GPU]
