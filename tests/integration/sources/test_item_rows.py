"""SID notations, collision suffixes, truncated rows and totals rows of the item table."""

import pytest

from semgen.config.sources import ItemColumns
from semgen.errors import InputError
from semgen.sources.sid_notation import parse_sid
from semgen.sources.tables import SourceTable
from tests.support.frames import create_frame


def format_items(sids):
    return "item_id,sid\n" + "".join(f"{index},{sid}\n" for index, sid in enumerate(sids.split()))


def list_sids(items):
    return " ".join("-".join(map(str, items[item_id].sid)) for item_id in sorted(items))


def test_sid_notations(spark):
    valid = [
        "<|sid_begin|><s_a_10><s_b_5><s_c_0><|sid_end|>",
        "<s_a_10><s_b_5><s_c_0>",
        "['<|sid_begin|>', '<s_a_10>', '<s_b_5>', '<s_c_0>', '<|sid_end|>']",
        "<|sid_start|><|sid_10|><|sid_5|><|sid_0|><|sid_end|>",
        "<sid><a10> <b5> <c0></sid>",
        "<sid_0_10><sid_1_5><sid_2_0>",
        "<L1-10><L2-5><L3-0>",
        "<10><5><0>",
        "a_10 b_5 c_0",
        "10-5-0",
        "10|5|0",
        "(10, 5, 0)",
        "{10,5,0}",
        "[ 10.0  5.0  0.0]",
    ]
    invalid = ["<|sid_begin|><s_a_10><s_b_5>", "<a_10><b_5><c_", "[10, 5", "<a_-1><b_5>"]
    invalid += ["<a_1.5><b_5>", "<sid_10_5_0>", "10/5/2000", "2000-10-05", "<a_1>" * 9999]
    rows = create_frame(spark, [(text,) for text in valid + invalid], "sid string")
    codes, _ = parse_sid(SourceTable("items", rows, "view", None), ItemColumns())
    expected = {text: [10, 5, 0] for text in valid} | dict.fromkeys(invalid)
    assert dict(map(tuple, rows.select("sid", codes).collect())) == expected


def test_sids_without_a_collision_suffix_are_extended(read_item_file):
    every_item = "<a_1><b_5> <a_2><b_7><c_0> <a_2><b_7><c_1> <a_3><b_0> <a_4><b_4><c_1>"
    assert list_sids(read_item_file(format_items(every_item))) == "1-5-0 2-7-0 2-7-1 3-0-0 4-4-1"

    all_but_the_first = "item_id,a,b,c\n0,1,5,\n1,2,7,\n2,2,7,0\n3,3,0,\n4,3,0,1\n"
    actual = read_item_file(all_but_the_first, sid=["a", "b", "c"])
    assert list_sids(actual) == "1-5-0 2-7-0 2-7-0 3-0-0 3-0-1"
    with pytest.raises(InputError, match=r"Column 'c' .* is empty in all rows"):
        read_item_file("item_id,a,b,c\n0,1,5,\n1,2,7,\n", sid=["a", "b", "c"])


@pytest.mark.parametrize(
    ("first_night", "removed", "added"),
    [
        ("2-7 2-7-0", "", "2-7-1"),
        ("2-7 2-7-0 2-7-1 3-0 3-0-0", "2-7", ""),
        ("2-7 2-7-1", "2-7", ""),
        ("2-7-1 2-7-2", "2-7-1", ""),
    ],
    ids=["third item", "first of three", "unsuffixed of the only pair", "first of the only pair"],
)
def test_padded_sids_are_the_same_on_the_next_night(read_item_file, first_night, removed, added):
    def read_sids(source_sids):
        rows = "".join(f"item{sid},{sid}\n" for sid in source_sids if sid)
        return {key: row.sid for key, row in read_item_file(f"item_id,sid\n{rows}").items()}

    source_sids = {"1-5", "4-4", *first_night.split()}
    expected = read_sids(source_sids)
    actual = read_sids(source_sids - {removed} | {added})
    expected.pop(f"item{removed}", None)
    actual.pop(f"item{added}", None)
    assert actual == expected


@pytest.mark.parametrize(
    ("sids", "extend_sids"),
    [
        ("1-5-0 1-5-1 2-7-0 2-7-1 2-7", True),
        ("1-5-0 1-5-1 2-7-3 3-1", True),
        ("1-5 2-7 3-1-4", True),
        ("4-4 5-5 6-6 1-5-0 1-5-1 2-7 2-7-1", True),
        ("4-4 5-5 6-6 1-5-0 1-5-1 3-1-0 3-1-1 2-7-0 2-7", True),
        ("1-5 1-5 1-5-2 2-7 2-7 2-7-0", True),
        ("1-5 2-7-0 2-7-1", False),
    ],
    ids=[
        "truncated in a collision",
        "truncated alone",
        "no collision",
        "first suffix truncated",
        "one of three collisions truncated",
        "most truncated",
        "external model",
    ],
)
def test_other_mixed_lengths_are_errors(read_item_file, sids, extend_sids):
    with pytest.raises(InputError, match="mixed length"):
        read_item_file(format_items(sids), extend_sids)


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("item_id,sid,available\n1,0-1\n2,0-2,true\n", {}, "fewer than 3 values: 1,0-1"),
        ("item_id,a,b,c\r\n1,0,1,2\r\n2,0,1", {"sid": list("abc")}, "fewer than 4 values: 2,0,1"),
        ('item_id,sid,available\n1,"[0, 1]",true\n2,"[0, 2', {}, "fewer than 3 values: 2,"),
    ],
    ids=["no flag", "no last code", "inside quotes"],
)
def test_a_truncated_row_is_an_error(read_item_file, content, columns, message):
    with pytest.raises(InputError, match=message):
        read_item_file(content, **columns)


def test_totals_and_empty_rows_are_not_items(read_item_file):
    rows = ["item_id,category,sid,available,", "1,a,0-1,,", "sum,,0-2,true", "total,Toys,,true,,"]
    rows += [",", "Total,,,23,", "Grand total:,3,3,3,", "合计,,,,"]
    items = read_item_file("\n".join(rows))
    actual = {item_id: row.available for item_id, row in items.items()}
    assert actual == {"1": False, "sum": True, "total": True}
