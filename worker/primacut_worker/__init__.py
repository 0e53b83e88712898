"""The frame pipeline, the exports, and the Celery worker that runs them."""
