from corundum.backends.dsl.caches import cache_sizes


def test_data_caches_are_read_and_kept_within_reason(tmp_path):
    assert cache_sizes(tmp_path) == {}
    caches = [(1, "Data", "48K"), (1, "Instruction", "32K"), (2, "Unified", "16384K"), (3, "Unified", "32768K")]
    for number, entry in enumerate(caches):
        (folder := tmp_path / f"sys/devices/system/cpu/cpu0/cache/index{number}").mkdir(parents=True)
        for name, value in zip(("level", "type", "size"), entry, strict=True):
            (folder / name).write_text(f"{value}\n")
    assert cache_sizes(tmp_path) == {"l1_bytes": 48 << 10, "l2_bytes": 2 << 20, "l3_bytes": 32 << 20}
