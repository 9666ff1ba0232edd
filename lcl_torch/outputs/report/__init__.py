"""`report.html`: one page to look at, which needs no other file and no network."""
