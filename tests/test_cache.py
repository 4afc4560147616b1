import numpy as np
import pytest

from crf_al.cache import DiskCache, MemoryCache


def put_entry(cache, name, byte_count=8):
    cache.put(name, "key", {"values": np.zeros(byte_count, np.int8)})


def filter_cached_names(cache, names):
    return [name for name in names if cache.get(name, "key") is not None]


@pytest.fixture(params=["memory", "disk"])
def cache(request, tmp_path):
    return MemoryCache() if request.param == "memory" else DiskCache(tmp_path)


def test_get_with_other_key_misses(cache):
    put_entry(cache, "a")
    assert cache.get("a", "key")["values"].tolist() == [0] * 8
    assert cache.get("a", "other key") is None


def test_clear_namespace_preserves_other_entries(cache):
    names = ["shards/0", "shards2/0", "tokens"]
    for name in names:
        put_entry(cache, name)
    cache.clear_namespace("shards")
    assert filter_cached_names(cache, names) == ["shards2/0", "tokens"]


def test_memory_cache_evicts_least_recently_used_entry():
    cache = MemoryCache(max_bytes=20)
    for name in "abc":
        put_entry(cache, name)
    assert filter_cached_names(cache, "abc") == ["b", "c"]
    cache.get("b", "key")
    put_entry(cache, "d")
    assert filter_cached_names(cache, "abcd") == ["b", "d"]


def test_memory_cache_skips_entry_above_max_bytes():
    cache = MemoryCache(max_bytes=20)
    put_entry(cache, "small")
    put_entry(cache, "large", byte_count=21)
    assert filter_cached_names(cache, ["small", "large"]) == ["small"]
