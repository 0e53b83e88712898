"""One module for each group of routes in docs/api.md. A function's name is its operation id."""
