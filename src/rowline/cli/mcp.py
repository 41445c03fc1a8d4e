"""`rowline mcp`."""

from rowline.audit.api import SourceOptions
from rowline.cli import options


def mcp(
    given: SourceOptions, server: options.Server = None, show_values: options.ShowValues = None
) -> None:
    """Give an assistant read-only tools on lineage and rows, over stdio.

    Example: rowline mcp --server https://rowline.example.com
    """
    from rowline.store.store import Store, store_location
    from rowline.web.assistant import serve_over_stdio
    from rowline.web.questions import QuestionSetup, open_roots

    with Store(store_location(given.get("store"), given.get("state"), server)) as store:
        own = SourceOptions(**given | {"state": str(given["state"])})
        roots = open_roots(() if store.url.startswith("http") else show_values or (), own)
        serve_over_stdio(store, QuestionSetup(roots, own))
