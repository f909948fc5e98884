"""The web demo behind `hf-fer demo` and the Space. It runs without torch."""

from hf_fer.demo.app import build_app
from hf_fer.demo.server import serve

__all__ = ["build_app", "serve"]
