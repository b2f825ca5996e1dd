"""One pooler on one split: its key, its run, and the record and weights that it leaves."""
