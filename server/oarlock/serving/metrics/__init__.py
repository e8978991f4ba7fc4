"""Counts requests and runs, and converts the counts to Prometheus series at a scrape."""
