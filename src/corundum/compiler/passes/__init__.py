"""The passes that turn a traced graph into a plan. `compiler/pipeline.py` gives their order."""
