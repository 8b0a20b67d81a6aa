"""A site's caps on what users, partitions, projects and hosts may have in use at once.

`rules` says what the configuration means, `meters` counts what runs, and `ledger` adds what one
pass has promised. So a limit is planned for like any other resource.
"""
