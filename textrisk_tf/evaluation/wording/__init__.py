"""Presentation of evaluation results: the verdict, the diagnostic messages, and text and JSON formatting."""
