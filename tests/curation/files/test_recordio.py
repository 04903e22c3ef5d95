from hypothesis import given
from hypothesis import strategies as st

from curation.files import recordio


def test_recordio_matches_hand_built_bytes(tmp_path):
    magic = bytes.fromhex("0a23d7ce")
    with recordio.RecordIOWriter(tmp_path / "train.rec") as writer:
        writer.write_record(0, (3, 4))
        writer.write_record(1, (7,), b"abcde")
        writer.write_record(2, (1,), b"1234" + magic + b"5" + magic + b"678" + magic)
    head = "0a23d7ce 20000000  02000000 00000000 0000000000000000 0000000000000000  00004040 00008040"
    plain = "0a23d7ce 1d000000  00000000 0000e040 0100000000000000 0000000000000000  6162636465 000000"
    first = "0a23d7ce 1c000020  00000000 0000803f 0200000000000000 0000000000000000  31323334"
    middle, last = "0a23d7ce 08000040  35 0a23d7ce 363738", "0a23d7ce 00000060"
    assert (tmp_path / "train.rec").read_bytes() == bytes.fromhex(head + plain + first + middle + last)
    assert (tmp_path / "train.idx").read_bytes() == b"0\t0\n1\t40\n2\t80\n"


@given(st.lists(st.one_of(st.binary(max_size=6), st.just(recordio.MAGIC))).map(b"".join))
def test_recordio_round_trips_any_payload(tmp_path_factory, payload):
    path = tmp_path_factory.getbasetemp() / "payload.rec"
    with recordio.RecordIOWriter(path) as writer:
        writer.write_record(5, (2,), payload)
    with recordio.RecordIOReader(path) as reader:
        assert reader.read_record(5) == ((2,), payload)
