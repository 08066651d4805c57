from depthcast.support.threads import parallel_map


def test_a_map_inside_a_map_neither_hangs_nor_loses_its_order(monkeypatch):
    monkeypatch.setenv("DEPTHCAST_THREADS", "2")
    table = parallel_map(lambda row: parallel_map(lambda column: 10 * row + column, range(3)), range(4))
    assert table == [[10 * row + column for column in range(3)] for row in range(4)]
