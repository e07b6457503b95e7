"""Runs the example model on a picture's pixels, and prints the digit and its probability.

python classify.py ../digits/model ../digits/seven.json
"""

import json
import sys
from pathlib import Path

import tenrec

model = tenrec.load(sys.argv[1])
pixels = json.loads(Path(sys.argv[2]).read_text())
[probabilities] = model(image=pixels)["probabilities"]
print(f"{probabilities.argmax()} {probabilities.max():.5f}")
