"""Methods on a frozen backbone: no gradient steps, and no stored images."""
