import pytest

from foldwise import InputError
from foldwise.table.options import Expected, Reading
from foldwise.table.sources import read_table


def read(tmp_path, content, *names, **options):
    path = tmp_path / "table [1].csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return {
        name: cells.to_list() for name, cells in read_table(path, Reading(**options), Expected(names)).columns.items()
    }


@pytest.mark.parametrize(
    "content",
    [
        'id,name\n007,"Zoë, 5"" tall"\n8,b\n',
        '\ufeffid,name\r\n007,"Zoë, 5"" tall"\r\n8,b',
        'id,name\r007,"Zoë, 5"" tall"\r8,b\r',
        'id;name\n007;"Zoë, 5"" tall"\n8;b\n\x1a',
        'sep=;\nid;name\n007;Zoë, 5" tall\n8;b\n',
        'id\tname\n007\tZoë, 5" tall\n8\tb\n',
        'id, name\n007, "Zoë, 5"" tall"\n8, b\n',
        'id,name\n007,"Zoë, 5"" tall",\n8,b,\n',
        '\n,,\nid,name,\n007,"Zoë, 5"" tall",\n8,b,\n,,\n\n',
        'Staff\n\nid,name\n007,"Zoë, 5"" tall"\n8,b\n',
        ',Staff,\n,id,name\n,007,"Zoë, 5"" tall"\n,8,b\n',
        *('id,name\n007,"Zoë, 5"" tall"\n8,b\n'.encode(name) for name in ("cp1252", "utf-16", "utf-16-be", "utf-32")),
    ],
)
def test_spellings_of_one_table_give_the_same_cells(tmp_path, content):
    assert read(tmp_path, content) == {"id": ["007", "8"], "name": ['Zoë, 5" tall', "b"]}


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    assert read(tmp_path, 'a,b\n1,5" pipe\n2,x\n3,6" pipe\n')["b"] == ['5" pipe', "x", '6" pipe']


@pytest.mark.parametrize("content", ["a,b\n1,2\n\n3,4\n", "a,b\n1,2\n,\n3,4\n", "a\n1\n\n3\n"])
def test_a_blank_row_among_the_others_is_a_row(tmp_path, content):
    assert read(tmp_path, content)["a"] == ["1", None, "3"]


def test_a_long_cell_beside_a_blank_one_is_read(tmp_path):
    assert len(read(tmp_path, f"a,b\n{'x' * 300_000},\n")["a"][0]) == 300_000


@pytest.mark.parametrize(
    ("content", "names", "options", "first_column"),
    [
        ("1,a\n2,b\n", (), {}, ("column_1", ["1", "2"])),
        ("1,,,\n2,b,3,4\n5,c,6,7\n", (), {}, ("column_1", ["1", "2", "5"])),
        ("x,a\nx,b\ny,a\n", (), {}, ("column_1", ["x", "x", "y"])),
        ("1,a\n2,b\n", ("1",), {"header": 0}, ("1", ["1", "2"])),
        ("2023,2024\n5,6\n", ("2024",), {}, ("2023", ["5"])),
        ("0,1,2\n5,6,7\n", (), {}, ("0", ["5"])),
        ("Author,Ann\nsize,y\n5,6\n", ("y",), {}, ("size", ["5"])),
        ("Author,Ann\nsize,y\n5,6\n", (), {"header": 2}, ("size", ["5"])),
        (" Net  Size,y\n5,6\n", ("net_size",), {}, ("net_size", ["5"])),
        (",size,spam\n0,6,spam\n", ("spam",), {}, ("column_1", ["0"])),
        ("Target,y,\nsize,age,y\n5,6,7\n", ("y",), {}, ("size", ["5"])),
        ("x^,y\nx^,6\n", (), {}, ("x^", ["x^"])),
        ("a,a\n1,2\n", (), {"rename_repeats": True}, ("a", ["1"])),
        ("a,b\n1,2\n3\n", (), {"pad_rows": True}, ("a", ["1", "3"])),
        ("a b\n1 2\n", (), {"separator": " "}, ("a", ["1"])),
        ("a,b\nŁódź,2\n".encode("cp1250"), (), {"encoding": "cp1250"}, ("a", ["Łódź"])),
    ],
)
def test_headers_and_options(tmp_path, content, names, options, first_column):
    assert next(iter(read(tmp_path, content, *names, **options).items())) == first_column


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,2,3\n4,5\n", "Line 3 .* has 2 cells.*--pad-rows"),
        ('a,b,c\n1,"2,2",3\n4,5\n', "Line 3 .* has 2 cells"),
        ('\na,b\n1,"2\n2"\n3,4,5\n6,7\n', "Line 5 .* has 3 cells.*--separator"),
        ('a,b\n1,"open\n2,x\n', "line 2 .* Close every quote"),
        ("\na,a\n1,2\n", "named 'a' in line 2 .*--rename-repeats"),
        ('a,b\n1,"2\n2"\na,b\n3,4\n', "appears again in line 4"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_a_wrong_encoding_is_named_with_its_line(tmp_path):
    with pytest.raises(InputError, match=r"Line 3 .* not utf-8 text.*--encoding"):
        read(tmp_path, "a,b\n1,2\n3,é\n".encode("cp1252"), encoding="utf-8")
