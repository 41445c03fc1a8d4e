"""DataHub's delta-lake source with full history, into a file. Runs in DataHub's virtualenv."""

import sys

from datahub.ingestion.run.pipeline import Pipeline

table, output = sys.argv[1:]
recipe = {
    "source": {
        "type": "delta-lake",
        "config": {"base_path": table, "version_history_lookback": -1},
    },
    "sink": {"type": "file", "config": {"filename": output}},
}
pipeline = Pipeline.create(recipe, report_to=None, no_progress=True)
pipeline.run()
pipeline.raise_from_status()
