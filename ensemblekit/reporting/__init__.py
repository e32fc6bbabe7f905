"""The report and its plots. These need the `report` extra, which is imported only to draw."""
