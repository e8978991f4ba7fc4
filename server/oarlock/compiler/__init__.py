"""Turns a program and a signature of feeds and fetches into a plan. `compile.py` lists the stages."""
