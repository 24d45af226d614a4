"""Comparisons, reports and model cards. They read run folders, and import no torch."""
