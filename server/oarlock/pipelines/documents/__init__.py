"""Pipelines that extract the structure of a document."""
