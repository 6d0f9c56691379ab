"""What to try: spaces, draws, comparisons, TPE and pruning. It starts no Ray."""
