"""The app as a Hub Space. The variable MVFA_MODEL names the model's repository."""

import os

from mvfa.app import launch
from mvfa.inference import Predictor

if "MVFA_MODEL" not in os.environ:
    raise SystemExit("Set the variable MVFA_MODEL to a model's repository or folder, such as org/mvfa-chatglm3-meld.")

launch(Predictor(os.environ["MVFA_MODEL"]), host=os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1"))
