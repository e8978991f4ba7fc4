"""The op definitions, one module per family. The registry imports every module in this package."""
