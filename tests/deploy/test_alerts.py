"""The alert rules, evaluated by Prometheus's promtool."""

import json

import yaml

from support.deployment import DEPLOY, check, program

RULES = DEPLOY / "prometheus" / "alerts.yml"
SINK, TABLE = '{sink="marquez"}', '{table="orders"}'

# A value for each minute of an hour: A+BxN starts at A and adds B, N times.
HEALTHY = {
    'up{job="rowline"}': "1x60",
    'rowline_intake_refused_total{status="400"}': "0+5x60",
    'rowline_intake_refused_total{status="503"}': "7x60",
    'rowline_source_error{source="prod"}': "0x55 1x3 0",
    'rowline_rule_error{rule="shrink"}': "0x57 1x2",
    'rowline_rule_fired_total{rule="shrink"}': "0x20 4x39",
    "rowline_rules_lag_seconds": "3x60",
    f"rowline_sink_dead_letters{SINK}": "0x60",
    f"rowline_sink_lag{SINK}": "3x50 50000x9",
    f"rowline_sink_lost_total{SINK}": "2x60",
    f"rowline_sink_paused{SINK}": "0x55 1x4",
    f"rowline_table_error{TABLE}": "0x55 1x4",
    f"rowline_table_lag_seconds{TABLE}": "5x60",
}
FAULTS = {
    "RowlineDown": {'up{job="rowline"}': "1x30 0x29"},
    "RowlineEventsLost": {f"rowline_sink_lost_total{SINK}": "2x50 3x9"},
    "RowlineIntakeRefusing": {'rowline_intake_refused_total{status="503"}': "0+1x60"},
    "RowlineQueueUnreachable": {f"rowline_sink_lag{SINK}": "3x30 stale"},
    "RowlineSinkPaused": {f"rowline_sink_paused{SINK}": "1x60"},
    "RowlineSinkBehind": {f"rowline_sink_lag{SINK}": "0+1000x60"},
    "RowlineDeadLetters": {f"rowline_sink_dead_letters{SINK}": "1x60"},
    "RowlineSearchFailing": {'rowline_source_error{source="prod"}': "1x60"},
    "RowlineTableFailing": {
        f"rowline_table_error{TABLE}": "1x60",
        f"rowline_table_lag_seconds{TABLE}": "0+60x60",
    },
    "RowlineTableBehind": {
        f"rowline_table_error{TABLE}": "0x60",
        f"rowline_table_lag_seconds{TABLE}": "0+60x60",
    },
    "RowlineRuleFired": {'rowline_rule_fired_total{rule="shrink"}': "0x55 1x4"},
    "RowlineRuleFailing": {'rowline_rule_error{rule="shrink"}': "1x60"},
    "RowlineRulesNotChecked": {"rowline_rules_lag_seconds": "0+60x60"},
}


def case(name, series, alerts):
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "60m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
    }
    inputs = [{"series": key, "values": values} for key, values in series.items()]
    return {"name": name, "interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}


def test_each_fault_raises_its_own_alert_and_no_other(tmp_path):
    """A healthy hour, with brief faults and an old loss, raises none."""
    promtool = program("promtool", "prometheus")
    check(promtool, "check", "rules", RULES)
    groups = yaml.safe_load(RULES.read_text())["groups"]
    assert [rule["alert"] for group in groups for rule in group["rules"]] == list(FAULTS)
    cases = [case(alert, HEALTHY | fault, [alert]) for alert, fault in FAULTS.items()]
    suite = {"rule_files": [str(RULES)], "tests": [case("healthy", HEALTHY, []), *cases]}
    (tmp_path / "suite.yml").write_text(json.dumps(suite))
    check(promtool, "test", "rules", tmp_path / "suite.yml")
