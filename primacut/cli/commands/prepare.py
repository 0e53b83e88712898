"""`primacut prepare`."""

from primacut.cli.progress import show_model_logs
from primacut_core.settings import load_settings
from primacut_models.methods.sam2.network import load_network
from primacut_worker.pipeline.loader import MethodLoader, translate_setup_errors


def run_command(*, methods: list[str]) -> None:
    show_model_logs()
    settings = load_settings()
    loader = MethodLoader(settings)
    for name in methods or settings.methods:
        loader.load_method(name)
    if not methods and "csnet" in settings.methods:  # Prompts and objects > 1 need SAM 2.1.
        with translate_setup_errors():
            load_network(loader.context)
