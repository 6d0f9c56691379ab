"""What is on disk: records, run and sweep folders, locks. No torch and no Ray."""
