"""HTTP requests to URLs that users supply: webhooks and `source_url`."""
