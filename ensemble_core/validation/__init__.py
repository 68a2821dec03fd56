"""How rows are held out and scored, wherever a fit or a command needs to."""
