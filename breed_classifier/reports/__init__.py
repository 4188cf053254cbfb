"""Graphs, diagnostics, Grad-CAM and the HTML report."""
