"""`rowline dbt`: an invocation of dbt as runs, each model with its table and its commits."""
