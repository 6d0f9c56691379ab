"""The papers' tables, figures and ablations."""
