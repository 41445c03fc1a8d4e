"""What the store keeps for rules: the commits to check, and the alerts that have fired."""
