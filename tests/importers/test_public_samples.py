"""Real transcripts, which are other people's and so are kept outside the repository."""

import csv

import pytest

from tests.importers.desk import ROOT

SAMPLES = ROOT.parent / "shared" / "samples" / "transcripts"
NAMES = sorted(str(path.relative_to(SAMPLES)) for path in SAMPLES.glob("*/*.jsonl"))
WITHOUT_TOTALS = {"codex/v0.146-record-catalogue.jsonl"}

pytestmark = pytest.mark.skipif(not NAMES, reason="../shared/samples/transcripts is absent")


@pytest.mark.parametrize("name", NAMES)
def test_a_real_transcript_has_its_expected_totals_and_exports_byte_for_byte(desk, name):
    with (SAMPLES / "expected.tsv").open() as table:
        expected = {row.pop("file"): row for row in csv.DictReader(table, delimiter="\t")}

    [report] = desk.run(SAMPLES / name)

    assert (report.status, report.damaged_lines) == ("imported", 0)
    assert report.format == name.partition("/")[0]
    assert desk.original(report) == (SAMPLES / name).read_bytes()
    if name not in WITHOUT_TOTALS:
        assert desk.totals() == {column: int(value) for column, value in expected[name].items()}


def test_importing_every_real_transcript_again_adds_nothing(desk):
    desk.run(SAMPLES)
    position = desk.book.server_info().position

    reports = desk.run(SAMPLES)

    assert {report.status for report in reports} == {"unchanged", "skipped"}
    assert desk.book.server_info().position == position
