"""What a report says of a busy range, and of one with gaps."""

import re

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, write_deltalake

from rowline.audit import report_sample
from rowline.audit.report import report

OPTIONS = {"key": "id", "store": "none"}


def rows_under(heading, page):
    section = page.partition(f"<h2>{heading}</h2>")[2].partition("<h2>")[0]
    cells = (re.findall(r"<td>(.*?)</td>", row) for row in section.split("</tr>"))
    return [[re.sub(r"<.*?>", " ", cell).split() for cell in row] for row in cells if row]


def test_a_busy_commit_hides_no_later_one(tmp_path, monkeypatch):
    monkeypatch.setattr(report_sample, "MAX_LISTED", 20)
    write_deltalake(tmp_path, pa.table({"id": range(1000)}))
    DeltaTable(tmp_path).delete("id >= 100")
    write_deltalake(tmp_path, pa.table({"id": [-1]}), mode="append")
    page = report(tmp_path, (), (), OPTIONS)
    counts = [[cell for [cell] in row[3:]] for row in rows_under("Commits", page)]
    assert counts == [["1,000", "0", "0"], ["0", "0", "900"], ["1", "0", "0"]]
    versions = [row[0][0] for row in rows_under("Changes", page)]
    assert versions == sorted(versions) and set(versions) == {"0", "1", "2"}
    assert 15 < len(versions) <= 20 and f"{1901 - len(versions):,} more changes" in page


def test_a_commit_in_a_gap_still_has_its_run(tmp_path):
    for n in range(3):
        stamp = {"openlineage.run-id": f"{n:032}", "openlineage.job-name": f"job{n}"}
        options = {"mode": "overwrite", "commit_properties": CommitProperties(stamp)}
        write_deltalake(tmp_path, pa.table({"id": [n]}), **options)
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    for where in ((), ["id=1"]):
        jobs = [row[1] for row in rows_under("Runs", report(tmp_path, where, (), OPTIONS))]
        assert ["job1"] in jobs and ["job2"] in jobs
