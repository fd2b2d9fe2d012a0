from graphc.compile.recent import Recent


def test_what_was_used_least_recently_goes_first():
    cache = Recent(100)
    assert [cache.put(key, key.upper(), 40) for key in "ab"] == [[], []]
    assert cache.get("a") == "A"
    assert cache.put("c", "C", 40) == ["b"]
    assert (cache.get("b"), cache.nbytes) == (None, 80)


def test_the_newest_entry_stays_however_large():
    cache = Recent(100)
    cache.put("a", "A", 40)
    assert cache.put("b", "B", 500) == ["a"]
    assert cache.latest_first() == [("b", "B")]
