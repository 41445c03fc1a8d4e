"""When a text counts as having a person's value."""

import json
import random
from urllib.parse import quote, quote_plus

import pytest

from rowline.audit.locate.mentions import Mentions, SoughtValue


def mentions(*values, column="id", **options):
    people = [
        (SoughtValue(each, frozenset([column]), frozenset(["customers"])),) for each in values
    ]
    return Mentions(people, **options)


@pytest.mark.parametrize("others", [0, 50])
@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("DELETE FROM shop.customers WHERE id = 42", True),
        ("delete from customers c where c.`ID`=42L", True),
        ("DELETE FROM customers WHERE id\nIN (7,\n'42')", True),
        ("DELETE FROM customers WHERE 42 = id", True),
        ("DELETE FROM customers WHERE CAST(id AS STRING) = '42'", True),
        ("DELETE FROM customers WHERE id IN (CAST(42 AS INT))", True),
        ("MERGE INTO customers USING (SELECT 42 AS id) s", True),
        ("INSERT INTO customers VALUES (42, 'Ada')", True),
        ("DELETE FROM customers WHERE 42=id", True),
        ("MERGE INTO customers USING (SELECT 42 id) s", True),
        ("DELETE FROM customers WHERE id = ANY(ARRAY[7, 42])", True),
        ("DELETE FROM customers WHERE (id, x) IN ((42, 1))", True),
        ("DELETE FROM customers WHERE id IN (SELECT 42)", True),
        ("DELETE FROM customers WHERE id BETWEEN 42 AND 42", True),
        ("DELETE FROM products WHERE id = 42", False),
        ("DELETE FROM customers WHERE id = 420 OR id = 42.5 OR id = -42", False),
        ("DELETE FROM customers WHERE id = 7 AND age = 42", False),
        ("DELETE FROM customers WHERE parent_id = 42", False),
        ("SELECT id FROM customers VERSION AS OF 42 WHERE id > 42 LIMIT 42", False),
        ("SELECT * FROM customers WHERE id IN (SELECT id FROM t LIMIT 42)", False),
        ("INSERT INTO customers VALUES (7, '10:42', '2026-42')", False),
    ],
)
def test_a_short_value_needs_its_column(text, counts, others):
    sought = mentions("42", *map(str, range(1000, 1000 + others)))
    assert sought.in_json(json.dumps({"rows": 42, "id": 42, "query": text}).encode()) == counts


@pytest.mark.parametrize(
    "predicate",
    ['["(id#42L = Bo)"]', '["id#1 IN (Al,Bo)"]', '["id#1 INSET Al, Bo"]', "id = 'Bo'"],
)
def test_a_predicate_in_the_log_need_not_name_the_table(predicate):
    assert mentions("Bo", in_own_log=True).in_text(predicate)
    assert not mentions("42", in_own_log=True).in_text(predicate)


@pytest.mark.parametrize(
    ("value", "document", "counts"),
    [
        ("ada@example.org", {"q": "email = 'jo.ada@example.org'"}, False),
        ("ada@example.org", {"q": "bad ada@example.org.uk"}, False),
        ("ada@example.org", {"q": "Ask ada@example.org. Then"}, True),
        ("ada@example.org", {"q": "/exports/for-ada@example.org.csv"}, True),
        ("ada@example.org", {"ada@example.org": 1}, True),
        ("Fields", {"schemaString": json.dumps({"type": "struct", "fields": []})}, False),
        ("Fields", {"fields": 'surname = "Fields"::text'}, True),
        ("134217728", {"size": 134217728, "spark.maxPartitionBytes": "134217728"}, False),
        ("134217728", {"account": 134217728}, True),
    ],
)
def test_a_long_value_is_no_part_of_an_address_or_of_json_itself(value, document, counts):
    assert mentions(value).in_json(json.dumps(document).encode()) == counts


@pytest.mark.parametrize("seed", range(5))
def test_a_long_value_is_found_under_any_escapes(seed):
    draw = random.Random(seed)
    escapes = [
        lambda text: text.replace("'", "''"),
        lambda text: text.replace("'", "\\'"),
        lambda text: quote(text, safe=""),
        quote_plus,
        str.upper,
        str,
    ]
    for _ in range(200):
        value = "ada" + "".join(draw.choices("abé'@ .+-/\"漢😀7", k=6)) + "z"
        if "''" in value or (value.count(" ") and set(value) <= set("adbz .-7")):
            continue  # the first is ambiguous in SQL, and the second has nothing but + to escape
        escaped = draw.choice(escapes)(value)
        text = f"path/{escaped}/" if "%" in escaped else f"x LIKE\n'%{escaped}%'"
        for _ in range(draw.randrange(1, 4)):
            text = json.dumps({"text": text}, ensure_ascii=draw.random() < 0.5)
        sought = mentions(value, *(f"other{n}@example.org" for n in range(draw.choice([0, 30]))))
        assert sought.in_json(text.encode()), (value, text)
        assert not mentions(f"{value}z").in_json(text.encode())
