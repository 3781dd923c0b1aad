"""The templates of the report, the notebooks' pages and the model card."""
