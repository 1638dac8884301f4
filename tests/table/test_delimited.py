import pytest

from foldwise import InputError
from foldwise.table.sources import read_table


def read(tmp_path, content):
    path = tmp_path / "table [1].csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path).frame


@pytest.mark.parametrize(
    "content",
    [
        'id,name\n007,"Zoë, 5"" tall"\n8,b\n',
        '\ufeffid,name\r\n007,"Zoë, 5"" tall"\r\n8,b',
        'id,name\r007,"Zoë, 5"" tall"\r8,b\r',
        'id;name\n007;"Zoë, 5"" tall"\n8;b\n',
        'id\tname\n007\tZoë, 5" tall\n8\tb\n',
        'id, name\n007, "Zoë, 5"" tall"\n8, b\n',
        '\n,,\nid,name,\n007,"Zoë, 5"" tall",\n8,b,\n,,\n\n',
    ],
)
def test_spellings_of_one_table_give_the_same_cells(tmp_path, content):
    assert read(tmp_path, content).to_dict(as_series=False) == {"id": ["007", "8"], "name": ['Zoë, 5" tall', "b"]}


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    assert read(tmp_path, 'a,b\n1,5" pipe\n2,x\n3,6" pipe\n')["b"].to_list() == ['5" pipe', "x", '6" pipe']


@pytest.mark.parametrize("content", ["a,b\n1,2\n\n3,4\n", "a,b\n1,2\n,\n3,4\n", "a\n1\n\n3\n"])
def test_a_blank_row_among_the_others_is_a_row(tmp_path, content):
    assert read(tmp_path, content)["a"].to_list() == ["1", None, "3"]


def test_a_long_cell_beside_a_blank_one_is_read(tmp_path):
    assert len(read(tmp_path, f"a,b\n{'x' * 100_000},\n")["a"][0]) == 100_000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,2,3\n4,5\n", "Line 3 .* has 2 cells"),
        ("\na,b\n1,2\n3,4,5\n", "Line 4 .* has 3 cells"),
        ("Sales report\na,b\n1,2\n", "Remove titles"),
        ("Sales report,,\na,b,c\n1,2,3\n", "remove any title"),
        ('a,b\n1,"open\n2,x\n', "line 2 .* Close every quote"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\n1,2\na,b\n3,4\n", "appears again"),
        ("a,b\n1,é\n".encode("cp1252"), "Line 2 .* not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)
