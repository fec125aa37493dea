"""`python -m onnxruntime_ep_sparq` is `sparq-onnx`."""

import sys

from .cli import main

sys.exit(main())
