"""Recipes, and the runs and studies that follow them."""
