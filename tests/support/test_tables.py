import csv

from depthcast.support.tables import table_files

ROWS = [["name_1", "mean"], ['=1+1,"é"', -0.00012345], ["[50%] & \\x", None]]


def test_csv_keeps_every_digit_and_runs_no_formula():
    rows = list(csv.reader(table_files({"t": ROWS})["tables/t.csv"].decode().splitlines()))
    assert rows == [["name_1", "mean"], ['\'=1+1,"é"', "-0.00012345"], ["[50%] & \\x", ""]]


def test_latex_escapes_text_and_shows_small_numbers():
    lines = table_files({"t": ROWS})["tables/t.tex"].decode().splitlines()
    assert r"\begin{tabular}{lr}" in lines and r"name\_1 & mean \\" in lines
    assert r'=1+1,"é" & $-0.000123$ \\' in lines and r"{[}50\%] \& \textbackslash{}x & -- \\" in lines
