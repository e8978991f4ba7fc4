"""The served models and their versions, kept up to date with their files."""
