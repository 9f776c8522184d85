import pytest

from tilewright import UserError
from tilewright.formats.documents import MAX_YAML_BYTES, dump_yaml, load_data, load_yaml, parse_yaml
from tilewright.units import parse_count

LAUGHS = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20))


def test_a_windows_file_reads_like_a_clean_one(tmp_path):
    (tmp_path / "a.yaml").write_bytes(b"\xef\xbb\xbfname: a\r\nsizes:\r\n  - 1e3\r\n  - 010\r\nflag: no\r\n")
    assert load_yaml(tmp_path / "a.yaml") == {"name": "a", "sizes": [1000, 10], "flag": "no"}


def test_three_decimals_are_a_fraction_but_never_a_count():
    rate, count = parse_yaml("[1.250, 1.000]", "f")
    assert rate == 1.25
    with pytest.raises(UserError, match=r"1\.000 has two readings"):
        parse_count(count)


def test_a_merged_key_may_be_overridden():
    assert parse_yaml("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}", "f")["b"] == {"p": 1, "q": 3}


def test_text_that_looks_like_a_value_stays_text():
    data = {"names": ["1e3", "010", "09", "0x10", "no", "null", "1_0", "a: b", "<<", "=1+1"], "rate": 1e-7}
    assert parse_yaml(dump_yaml(data), "f") == data


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "", "a.yaml is empty"),
        ("a.yaml", "# only this\n", "a.yaml is empty"),
        ("a.yaml", "a: 1\nb: [1, 2", "a.yaml, line [23]: this is not plain YAML"),
        ("a.yaml", "a:\n\tb: 1", r"line 2.*\\tb: 1.*ordinary spaces"),
        ("a.yaml", "a:\u00a01\nb: 1", r"a:\\xa01"),
        ("a.yaml", "a: 1\nb: 2\na: 3", "line 3: the key a is given twice"),
        ("a.yaml", "a: !!python/name:os.getcwd", "not plain YAML"),
        ("a.yaml", "a: !!int [1]", "not plain YAML"),
        ("a.yaml", "a: !!timestamp x", "not plain YAML"),
        ("a.yaml", "a: \0", "not plain YAML"),
        ("a.yaml", "[" * 33 + "]" * 33, "deeper than the limit of 32"),
        ("a.yaml", "[" * 100_000, "nests deeper|nesting depth"),
        ("a.yaml", LAUGHS, "limit of 1,000,000 values"),
        ("a.yaml", "&a [*a]", "limit of 1,000,000 values"),
        ("a.yaml", "#" * (MAX_YAML_BYTES + 1), "larger than the limit of 16 MiB"),
        ("a.json", '{"a": [1, ', "a.json is not JSON.*line 1"),
        ("a.json", '{"a": 1, "a": 2}', "the key a is given twice"),
        ("a.json", "[" * 100_000, "is not JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        load_data(tmp_path / name)


def test_an_unreadable_file_is_named_with_the_cause(tmp_path):
    (tmp_path / "wide.yaml").write_text("a: 1", encoding="utf-16")
    for path, message in {"wide.yaml": "Save it as UTF-8", "none.yaml": "No such file", ".": "Is a directory"}.items():
        with pytest.raises(UserError, match=message):
            load_yaml(tmp_path / path)
