pipeline: auto
