"""The static site: its pages, plots and downloads."""
