"""What `ensemble new-plugin` copies: one working part of each kind, and the files around it."""
