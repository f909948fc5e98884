"""Scores, reports and explanations."""
