"""What every layer may use: statistics, output folders, number formats and progress bars."""
