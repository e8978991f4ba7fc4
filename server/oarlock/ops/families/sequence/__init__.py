"""Sequence ops: recurrent layers, LoD manipulation and decoders."""
