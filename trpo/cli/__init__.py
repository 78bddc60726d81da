"""What the commands share. Hydra ends here."""
