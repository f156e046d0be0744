"""Brings what earlier releases stored to today's form, so that no other code knows of another."""
