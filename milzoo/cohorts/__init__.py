"""One adapter per layout of data.

Each module has `Options`, the keys of a suite's `[data]` table, and
`load(options, folder, workspace) -> Cohort`, which raises `MissingDataError` if the data is absent.
"""
