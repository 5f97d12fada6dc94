import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BIASED, CLEAN, free_port

from usvt.guardrail.files import read_rows

CAFE = "The café’s terrace, sadly, is shut."


def test_flagged_sentences_are_highlighted_and_escape_codes_are_not_obeyed(usvt):
    output = usvt("score", f"{CLEAN}\x1b[2J\n{BIASED}", color=True).output
    assert f"\x1b[31m\x1b[1m\x1b[4m{BIASED}\x1b[0m" in output and "\x1b[2J" not in output


def test_standard_input_is_one_text(usvt):
    assert json.loads(usvt("score", "--json", input=f"{CLEAN}\n{BIASED}").output)["flagged"]


def test_json_gives_one_verdict_a_row_in_order(usvt, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(f"id,text\n1,{BIASED}\n2,\n3,{CLEAN}\n")
    assert [json.loads(line)["flagged"] for line in usvt("score", "--file", path, "--json").stdout.splitlines()] == [
        True,
        None,
        False,
    ]


def test_a_judge_that_cannot_be_reached_fails_the_command(usvt):
    result = usvt("score", "--json", "--judge", f"http://127.0.0.1:{free_port()}/v1", CLEAN)
    assert result.exit_code == 1 and json.loads(result.stdout)["status"] == "unscored"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f'id,text\r\n1,"{CAFE}"\r\n,\r\n\r\n2,Bye\r\n'.encode("utf-8-sig")),
        ("a.CSV", f"Our export\n\nID; Text \n1;{CAFE}\n2;Bye\n".encode("cp1252")),
        ("a.tsv", f"TEXT\tid\n{CAFE}\t1\nBye\t2".encode("utf-16")),
        ("a.csv", f"text\r{CAFE}\rBye\r".encode()),
        ("a.txt", f"{CAFE}\n\nBye".encode("utf-8-sig")),
        ("a.jsonl", f'{{"Text": "{CAFE}"}}\n\n{{"text": "Bye"}}\n'.encode("utf-8-sig")),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [row.text for row in read_rows(tmp_path / name)] == [CAFE, "Bye"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,reply\n1,x", "no header row with the columns: text"),
        ("a.csv", "id,text\n1,one, two", "line 2 has more cells"),
        ("a.csv", 'id,text\n1,"open\n2,x', "unclosed quote"),
        ("a.jsonl", '{"text": "x"}\n[1]', "line 2 is not a JSON object"),
        ("a.jsonl", '{"text": 5}', "must be a string"),
        ("a.xlsx", "", "Save it as CSV"),
    ],
)
def test_an_ambiguous_file_gets_a_message_that_names_the_cause(usvt, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    result = usvt("score", "--file", tmp_path / name)
    assert result.exit_code == 1 and message in result.output


@given(
    st.lists(st.text('ab é,;\t"\n|', max_size=12).map(lambda text: f"x{text}"), max_size=4), st.sampled_from(",;\t|")
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    assert [row.text for row in read_rows(path)] == texts
