from tilewright.report.tables import echo, table


def test_columns_align_also_under_wide_characters():
    assert table(("Name", "Cycles"), [("卷积层", 7), ("fc", "1,024")], footer=("Total",)).splitlines() == [
        "Name    Cycles",
        "──────  ──────",
        "卷积层       7",
        "fc       1,024",
        "──────  ──────",
        "Total",
    ]


def test_users_text_is_neither_markup_nor_control_codes(capsys):
    echo(table(("Name",), [("[bold]a\x1b[2J\nb\u202e",)]), "\x07[/]")
    assert capsys.readouterr().out.splitlines()[2:] == [r"[bold]a\x1b[2J\nb\u202e", "", r"\x07[/]"]
