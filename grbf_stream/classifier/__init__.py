"""The classifier: its voters, and the stacking that combines them."""
