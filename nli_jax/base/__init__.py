"""Utilities that every layer may use: statistics, output folders, number formats and progress bars."""
