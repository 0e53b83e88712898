"""Options, jobs, manifests and formats, as users and programs see them."""
