"""The passes, one file per pass or family of related passes. The pipeline imports every module here."""
