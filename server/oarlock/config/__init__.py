"""Runtime options, and the files beside a model that set them."""
