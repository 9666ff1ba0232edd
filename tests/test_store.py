import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from lcl_torch.runtime.records import Records
from lcl_torch.runtime.store import ArrayStore

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
RECORD = st.dictionaries(st.text(max_size=5), arrays.arrays(st.sampled_from(["i1", "?", "f2", "f4", "i8"]), SHAPES))


@given(st.lists(RECORD, min_size=1, max_size=4))
def test_records_come_back_as_they_went_in(tmp_path_factory, records):
    folder = tmp_path_factory.mktemp("store")
    ArrayStore(folder).append([str(number) for number in range(len(records))], records)
    store = ArrayStore(folder)
    for number, record in enumerate(records):
        read = store.get(str(number))
        assert read.keys() == record.keys()
        for name, array in record.items():
            np.testing.assert_array_equal(read[name], array, strict=True)


def numbers(chunks):
    return ([{"x": np.full(100, item)} for item in chunk] for chunk in chunks)


def flip_a_byte(data, index):
    content = bytearray(data.read_bytes())
    content[-20] ^= 1
    data.write_bytes(content)


def cut_the_data(data, index):
    data.write_bytes(data.read_bytes()[:-20])


def cut_the_index(data, index):
    index.write_bytes(index.read_bytes()[:-3])


@pytest.mark.parametrize("damage", [flip_a_byte, cut_the_data, cut_the_index])
def test_a_damaged_record_is_computed_again(tmp_path, engine, damage):
    items = np.arange(5)
    Records(ArrayStore(tmp_path)).fill(items, numbers, 2, engine, "test")
    damage(*tmp_path.glob("*.data"), *tmp_path.glob("*.index"))
    records = Records(ArrayStore(tmp_path))
    missing = records.missing(items, engine)
    assert missing.tolist() == [4]
    records.fill(missing, numbers, 2, engine, "test")
    assert [record["x"].tolist() for record in records.each(items)] == [[item] * 100 for item in items]


def test_two_writers_share_a_folder(tmp_path):
    first, second = ArrayStore(tmp_path), ArrayStore(tmp_path)
    first.append(["a"], [{"x": np.array(1)}])
    second.append(["a", "b"], [{"x": np.array(1)}, {"x": np.array(2)}])
    first.append(["c"], [{"x": np.array(3)}])
    first.refresh()
    assert [first.get(key)["x"] for key in "abc"] == [1, 2, 3]
    assert first.get("d") is None


def test_more_shards_than_open_files(tmp_path):
    resource = pytest.importorskip("resource")
    keys = [str(number) for number in range(260)]
    for store, key in zip([ArrayStore(tmp_path) for _ in keys], keys, strict=True):
        store.append([key], [{"x": np.array(int(key))}])
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        stores = [ArrayStore(tmp_path) for _ in range(4)]
        held = [store.get(key)["x"] for store in stores for key in keys]
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 256
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert held == list(range(260)) * 4
    for file in tmp_path.iterdir():
        file.unlink()
    assert stores[-1].get("7") is None
