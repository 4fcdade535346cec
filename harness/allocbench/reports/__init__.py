"""Every table and chart. The figures in them come from the analyses in `measure`."""
