"""`aco`: alternate convex optimization of foreground and background distributions."""
