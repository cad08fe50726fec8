"""Views of a simulator, each written once for all scenarios."""
