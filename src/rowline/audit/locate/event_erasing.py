"""Takes people's values out of an event, and leaves its lineage as it is."""

import hashlib
import os
from collections.abc import Iterator

from rowline.audit.locate.mentions import Mentions
from rowline.facets.masking import queries_of, texts_of, with_texts
from rowline.facets.sql.masking import MASKED_NOTE, masked_sql, with_masked
from rowline.store.erasure import lineage_of

ERASED = "[erased]"


class EventEraser:
    def __init__(self, mentions: Mentions) -> None:
        self._mentions, self._salt = mentions, os.urandom(16)

    def erased(self, event: bytes) -> bytes:
        """The event without the values, except where lineage needs them, as in a table's name."""
        if not (lineage := lineage_of(event)):
            return ERASED.encode()  # no sink would ever take it
        queries = queries_of(event)
        for text in dict.fromkeys(filter(self._mentions.in_text, texts_of(event))):
            forms = self._masked_versions(text, queries[text]) if text in queries else [ERASED]
            attempts = (with_texts(event, {text: each}.get) for each in forms)
            event = next((each for each in attempts if lineage_of(each) == lineage), event)
        return event

    def blanked(self, document: bytes) -> bytes:
        """Erase each string that has a value, in JSON that no lineage depends on."""
        return with_texts(document, lambda text: ERASED if self._mentions.in_text(text) else None)

    def _masked_versions(self, query: str, dialect: str) -> Iterator[str]:
        """Versions of the query without the values, best first.

        The best masks all literals, since the others may also belong to the person.
        """
        # Statements that differed must still differ, by a mark that tells nothing of the value.
        mark = hashlib.blake2b(query.encode(errors="replace"), digest_size=6, key=self._salt)
        note = f"/* {mark.digest().hex('_')} */ {MASKED_NOTE}"
        only_values = with_masked(query, dialect, lambda x: bool(self._mentions.values_in(x)))
        for each in (masked_sql(query, dialect), only_values, ""):
            if not self._mentions.in_text(each):
                yield each.removesuffix(MASKED_NOTE) + note
