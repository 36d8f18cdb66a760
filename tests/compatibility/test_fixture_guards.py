"""The checks around the kept stores can fail."""

import lzma
import sys
from contextlib import closing

import pytest

from minutebook import __version__
from minutebook.host.settings import Settings
from minutebook.host.store import open_log
from tools.fixtures import __main__ as script
from tools.fixtures import inspection
from tools.fixtures.answers import differences

THEN = {"rows": [{"title": "A", "count": 0}]}


@pytest.mark.parametrize(
    ("now", "complaints"),
    [
        ({"rows": [{"title": "A", "count": 0, "new": 1}], "more": False}, []),
        ({"rows": [{"title": "B", "count": 0}]}, ["$.rows[0].title was 'A' and is 'B'"]),
        ({"rows": [{"title": "A", "count": False}]}, ["$.rows[0].count was 0 and is False"]),
        ({"rows": [{"title": "A"}]}, ["$.rows[0].count is gone"]),
        ({"rows": THEN["rows"] * 2}, ["$.rows had 1 items and has 2"]),
        ({"refused": "session_not_found"}, ["$.rows is gone"]),
    ],
)
def test_an_answer_may_only_gain_fields(now, complaints):
    assert list(differences(THEN, now)) == complaints


def test_a_versions_fixtures_are_not_replaced_unasked(tmp_path, monkeypatch):
    (tmp_path / __version__).mkdir()
    monkeypatch.setattr(script, "FIXTURES", tmp_path)
    monkeypatch.setattr(sys, "argv", ["fixtures"])

    with pytest.raises(SystemExit, match="FORCE=1"):
        script.main()


def test_a_missing_type_and_a_sealed_path_are_found(book, home):
    book.create_session(f"Written in {inspection.ROOT}")

    log = open_log(Settings.load(home))
    with closing(log.database):
        missing, opened = inspection.missing_types(log), inspection.opened_text(log)

    assert "log.restored" in missing
    assert "session.created" not in missing
    assert str(inspection.ROOT) in inspection.traces(opened, [], innocent="")


def test_a_path_in_a_file_and_a_name_in_content_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "_PATHS", {"/home/ada"})
    monkeypatch.setattr(inspection, "_NAMES", {"laptop", "user"})
    (dump := tmp_path / "dump.sql.xz").write_bytes(lzma.compress(b"in /home/ada/work"))

    found = inspection.traces("a user on laptop", [dump], innocent='{"role": "user"}')

    assert found == ["/home/ada", "laptop"]
