"""Evidence of each format must open in every later release, and be packed and pruned there.

ROWLINE_TEST_SAVE_STATE=1 saves this format's, unless it has been saved already.
"""

import os
import shutil
from pathlib import Path

import pytest

from rowline.evidence import pack
from rowline.evidence.folder import FORMAT, EvidenceFolder
from rowline.evidence.prune import prune
from rowline.evidence.reader import EvidenceReader
from support.audit import changes
from support.evidence import LOCATION, ROOT, Memory, before, commit, record, table_folder, verified

STATES = Path(__file__).with_name("states")
SAVED = STATES / "evidence"


def write_evidence(folder):
    """Versions 0 to 2 are pruned, the next lie in several segments, and 19 is loose."""
    with pytest.MonkeyPatch.context() as patch:
        memory = Memory(patch)
        patch.setattr(pack, "SEGMENT_RECORDS", 4)
        record(table_folder(), [commit(n, large=n == 7) for n in range(20)], values=True)
        prune(EvidenceFolder(LOCATION), before(3))
    for name, data in memory.files.items():
        file = folder / name.removeprefix(f"{LOCATION}/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)


@pytest.fixture(params=["unreleased", *sorted(file.name for file in SAVED.glob("*.tar.gz"))])
def location(request, tmp_path):
    if request.param != "unreleased":
        shutil.unpack_archive(SAVED / request.param, tmp_path)
    else:
        write_evidence(tmp_path)
        if os.environ.get("ROWLINE_TEST_SAVE_STATE") and not (SAVED / f"v{FORMAT}.tar.gz").exists():
            shutil.make_archive(str(SAVED / f"v{FORMAT}"), "gztar", tmp_path)
    return str(tmp_path)


def test_packed_and_pruned_evidence_opens_whole(location):
    result, versions = verified(location=location)
    assert (result.problems, result.pruned_commits, result.captured_rows) == ([], 3, 17)
    assert versions == list(range(3, 20))
    reader = EvidenceReader(location, ROOT)
    assert len(reader.row_ids(reader.record(commit(7))).deleted) == 600
    gap, *known = changes(ROOT, evidence=location, store="none")
    assert "the evidence before 2025-01-01T00:00:20.001Z was pruned" in gap["reason"]
    assert [each["after"]["n"] for each in known] == versions

    record(table_folder(location=location), map(commit, range(22)))
    assert prune(EvidenceFolder(location), before(10)).records == 7
    later, versions = verified(result.head, location=location)
    assert (later.problems, later.unchecked_anchors, versions) == ([], [], list(range(10, 22)))


def test_the_evidence_of_0_1_0_is_packed_and_keeps_its_head(tmp_path):
    shutil.unpack_archive(STATES / "0.1.0.tar.gz", tmp_path)
    where = {"root": "s3://stored-state/people", "location": str(tmp_path / ".rowline/evidence")}
    loose = verified(**where)
    assert prune(EvidenceFolder(where["location"]), 0).records == 0
    assert len(list(tmp_path.glob(".rowline/evidence/v2/segments/**/*.gz"))) == 1
    assert verified(**where) == loose and loose[1] == [0, 1, 2]
