"""The commands, on the example lake. What they should say is in examples/write_lake.py."""

import json
import subprocess
from html.parser import HTMLParser

import pytest
from deltalake import CommitProperties, DeltaTable, write_deltalake

import rowline
from rowline import RowlineError, Store
from rowline._api import authors
from rowline._core.times import to_millis
from rowline.emitters.storage import Storage
from support import lineage
from support.audit import changes, people, summary, trace
from support.command import LAKE, ROWLINE, lines, run
from support.delta_by_hand import HandWrittenTable, edit_log
from support.lineage import NASTY, add, at, run_id

pytestmark = pytest.mark.usefixtures("in_tmp_path")

CUSTOMERS = LAKE / "customers"
RUN = "98c4130d-2d59-4c66-a0f9-dc6922af8818"


def test_trace_says_who_changed_what():
    shown = run("trace", CUSTOMERS, "--where", "id=14").stdout
    assert 'update (id=14)  tier: "basic" -> "premium"\n    by sync_customers, run cfc68' in shown
    assert "credit was renamed to credit_limit at version 10" in shown
    nothing = run("trace", CUSTOMERS, "--where", "id=4242")
    assert (nothing.returncode, nothing.stdout) == (0, "") and "No such row" in nothing.stderr
    assert "--where COL=VALUE or --row-id N" in run("trace", CUSTOMERS).stderr


def test_the_rows_that_a_run_deleted():
    records = lines("changes", CUSTOMERS, "--run", RUN.upper(), "--format", "jsonl")
    assert sorted(summary(records, "id")) == [("delete", key, None) for key in (5, 20, 21)]
    assert {(each["run"], each["job"], each["evidence"]) for each in records} == {
        (RUN, "erase_closed_accounts", "stamp")
    }
    assert "no commit here is stamped" in run("changes", CUSTOMERS, "--run", "nothing").stderr


def test_a_closed_pipe_ends_quietly(tmp_path):
    write_deltalake(tmp_path / "t", people(*((n, "x" * 50, n) for n in range(5000))))
    for format in ("table", "jsonl", "csv", "parquet"):
        command = [ROWLINE, "changes", tmp_path / "t", "--format", format]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.close()
            assert process.stderr.read() == b"", format


@pytest.fixture
def linked(tmp_path):
    """By their times, version 1 is `load`'s, 2 is `fix`'s within `night`, and 3 is in doubt."""
    path = tmp_path / "t"
    write_deltalake(path, people((1, "a", 1)))
    for name in NASTY[:3]:
        DeltaTable(path).update(new_values={"name": name})

    def retime(action):
        if info := action.get("commitInfo"):
            info["timestamp"] = to_millis(at(100 * info.get("readVersion", -1) + 105))

    edit_log(path, retime)
    name = f"file#{path}"
    with Store(tmp_path / ".rowline" / "store.db") as store:
        add(
            store,
            lineage.run(NASTY[0], 100, [lineage.table("source", version=7)], [name], label="load"),
            lineage.run("night", 190, end=290, label="night"),
            lineage.run("fix", 200, [], [name], label="fix", parent=lineage.parent("night")),
            lineage.run("one", 300, [], [name], label="one") + lineage.run("two", 301, [], [name]),
            lineage.run("publish", 400, [name], ["mart"]),
        )
        rowline.emit(path, store.url)
    return path


def test_runs_come_from_the_store_with_their_evidence(linked):
    records = trace(linked, "id=1")
    assert [(each["run"], each["evidence"]) for each in records] == [
        (None, None), (run_id("load"), "time"), (run_id("fix"), "time"), (None, "ambiguous")
    ]  # fmt: skip
    assert {each["run"] for each in trace(linked, "id=1", store="none")} == {None}
    of_night = changes(linked, run=run_id("night"), key="id")
    assert summary(of_night, "name") == [("update", NASTY[0], NASTY[1])]
    [gap] = changes(linked, run=run_id("one"), key="id")
    assert gap["change"] == "gap" and "this run or another" in gap["reason"]
    with pytest.raises(RowlineError, match="the store has no such run"):
        changes(linked, run=run_id("nothing"))


def test_log_shows_the_stores_runs(linked):
    expected = [
        (None, None), (run_id("load"), "time"), (run_id("fix"), "time"), (None, "ambiguous")
    ]  # fmt: skip
    records = lines("log", linked, "--format", "jsonl")
    assert [(each.get("run"), each.get("evidence")) for each in records] == expected
    assert set(records[3]["candidates"]) == {run_id("one"), run_id("two@301")}
    assert [(each.run, each.evidence) for each in rowline.log(linked)] == expected
    assert {each.run for each in rowline.log(linked, store="none")} == {None}
    done = run("log", linked)
    assert f"by fix, run {run_id('fix')} (by its time)" in done.stdout
    assert "by one of several runs" in done.stdout and done.stderr == ""


def test_a_long_log_asks_for_all_its_runs_at_once(linked, monkeypatch):
    monkeypatch.setattr(authors, "_SINGLE_LOOKUPS", 1)
    assert [each.job for each in rowline.log(linked)] == [None, NASTY[0], "fix", None]


def test_log_finds_the_store_that_the_settings_name(linked, tmp_path):
    (tmp_path / ".rowline").rename(tmp_path / "moved")
    assert [each.job for each in rowline.log(linked, from_=2, to=2)] == [None]
    assert [each.job for each in rowline.log(linked, from_=2, to=2, state="moved")] == ["fix"]
    (tmp_path / "rowline.yml").write_text("store: sqlite:moved/store.db")
    assert [each.job for each in rowline.log(linked, from_=2, to=2)] == ["fix"]
    assert lines("log", linked, "--format", "jsonl")[2]["job"] == "fix"


@pytest.mark.parametrize("command", [["log"], ["trace", "--where", "id=1", "--format", "jsonl"]])
def test_a_missing_store_is_mentioned_once(linked, tmp_path, command):
    done = run(*command, linked, "--state", "elsewhere")
    [notice] = done.stderr.splitlines()
    assert done.returncode == 0 and "no store at elsewhere/store.db" in notice
    assert "--store" in notice and not (tmp_path / "elsewhere").exists()
    unwanted = run(*command, linked, "--store", "none")
    assert (unwanted.stdout, unwanted.stderr) == (done.stdout, "")


def test_no_store_is_missed_where_each_change_is_stamped():
    assert run("log", CUSTOMERS, "--from", 9, "--to", 12).stderr == ""
    assert "store" not in run("trace", CUSTOMERS, "--where", "id=4242").stderr


@pytest.mark.parametrize("store", ["sqlite:absent.db", "sqlite:rowline.yml", "mysql://db/x"])
def test_a_store_that_does_not_open_does_not_stop_the_log(tmp_path, caplog, store):
    (tmp_path / "rowline.yml").write_text(f"store: {store}")
    done = run("log", CUSTOMERS, "--format", "jsonl")
    assert (done.returncode, len(done.stderr.splitlines())) == (0, 1)
    assert done.stdout == run("log", CUSTOMERS, "--format", "jsonl", "--store", "none").stdout
    assert list(rowline.log(CUSTOMERS))[11].run == RUN
    [warning] = caplog.messages
    assert "only stamped commits show their run" in warning


@pytest.mark.parametrize("settings", ["store: [", "store: [a, b]"])
def test_bad_settings_do_not_stop_the_log_in_python(tmp_path, caplog, settings):
    (tmp_path / "rowline.yml").write_text(settings)
    assert list(rowline.log(CUSTOMERS))[11].run == RUN
    assert "rowline.yml" in caplog.text


def test_net_does_not_mix_two_runs(tmp_path):
    write_deltalake(tmp_path / "t", people((1, "a", 0)))
    for score, stamp in enumerate("aaba", 1):
        stamped = CommitProperties(custom_metadata={"openlineage.run-id": stamp})
        DeltaTable(tmp_path / "t").update(new_values={"score": score}, commit_properties=stamped)
    options = {"run": "a", "net": True, "key": "id"}
    assert summary(changes(tmp_path / "t", to=3, **options), "score") == [("update", 0, 2)]
    with pytest.raises(RowlineError, match="version 3 is another run's"):
        changes(tmp_path / "t", **options)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.sections, self._heading = set(), set(), {"": ""}, False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        self._heading = tag == "h2"

    def handle_data(self, data):
        if self._heading:
            self.sections[data], self._heading = "", False
        else:
            self.sections[next(reversed(self.sections))] += data


def test_the_report_has_changes_runs_lineage_and_gaps_as_text(linked):
    page = Page(run("report", linked, "--where", "id=1").stdout)
    assert not page.tags & {"img", "script", "link", "a"} and not page.attributes & {"src", "href"}
    assert "1 insert, 3 updates, 0 deletes" in page.sections[""]
    assert page.sections["Gaps"].startswith("None")
    assert NASTY[0] in page.sections["Changes"]
    assert all(run_id(each) in page.sections["Runs"] for each in ("load", "fix", "one"))
    assert "source at version 7" in page.sections["Runs"]
    assert "source" in page.sections["Upstream"] and "mart" in page.sections["Downstream"]

    DeltaTable(linked).vacuum(0, dry_run=False, enforce_retention_duration=False)
    span = ["--from", "2026-03-01T00:01:00", "--to", "2026-03-01T00:04:00"]
    page = Page(run("report", linked, *span, "--key", "id", "--store", "none").stdout)
    assert "from version 1 to version 2: evidence expired" in page.sections["Gaps"]
    assert page.sections["Upstream"].startswith("Not known")


def test_a_trace_opens_only_the_files_that_can_hold_the_row(tmp_path, monkeypatch):
    tracked, plain = HandWrittenTable(tmp_path / "tracked"), tmp_path / "plain"
    for number in range(5):
        tracked.commit([add := tracked.write([(None, None)] * 2)])
        stored = [(add["baseRowId"], None), (add["baseRowId"] + 1, tracked.version)]
        tracked.commit([tracked.write(stored)], [add])
        write_deltalake(plain, people((number, "a", 0)), mode="append")
        DeltaTable(plain).update({"score": "1"}, predicate=f"id = {number}")
    opened, real = set(), Storage.open_sized
    monkeypatch.setattr(Storage, "open_sized", lambda *given: opened.add(given[1]) or real(*given))
    for table, question in ((tracked.path, {"row_id": 8}), (plain, {"where": "id=2"})):
        opened.clear()
        assert [each["change"] for each in trace(table, **question)] == ["insert", "update"]
        assert len(opened) == 2


def test_a_string_is_found_past_a_maximum_that_was_cut_short(tmp_path):
    name = "x" * 32 + "\U0001f600"
    write_deltalake(tmp_path / "t", people((1, name, 1)))
    stats = {
        "numRecords": 1,
        "minValues": {"name": "x" * 32},
        "maxValues": {"name": "x" * 32 + "\ufffd"},
    }
    edit_log(tmp_path / "t", lambda a: a.get("add", {}).update(stats=json.dumps(stats)))
    assert len(trace(tmp_path / "t", {"name": name})) == 1


def test_a_writer_that_renumbers_rows_is_followed_by_key(tmp_path):
    table = HandWrittenTable(tmp_path / "t")
    table.commit([first := table.write([(None, None)] * 2)])
    table.commit([second := table.write([(None, None)] * 2)], [first], info={}, data_change=False)
    table.commit([table.hiding(second, [1])], [second])
    records = trace(table.path, row_id=1, key="n")
    assert [(each["change"], each["rowId"], each["row"]) for each in records] == [
        ("insert", 1, 1),
        ("delete", 3, 1),
    ]
    assert [each["change"] for each in trace(table.path, row_id=1)] == ["insert", "gap"]
    assert summary(changes(table.path, net=True, key="n"), "n") == [("insert", None, 0)]
