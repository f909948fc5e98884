"""The Space. `hf-fer publish space` uploads this folder, with the package's source and space.json."""

import json
import os
from pathlib import Path

from hf_fer.demo import serve

settings = Path(__file__).with_name("space.json")
models = json.loads(settings.read_bytes())["models"] if settings.exists() else []
# A Space is reached through a proxy outside its container. Anywhere else, stay on loopback.
serve(models, host="0.0.0.0" if "SPACE_ID" in os.environ else "127.0.0.1")
