"""What each command does. Nothing else in `distill` imports from here."""
