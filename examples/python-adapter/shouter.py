#!/usr/bin/env python3
"""A toy agent, which reads and writes one JSON object a line.

It ends each {"type": "prompt", "text": ...} with {"type": "answer", "text": ...}.
A slower agent would end it with {"type": "aborted"} on reading {"type": "abort"}.
"""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    if request["type"] == "prompt":
        answer = {"type": "answer", "text": request["text"].upper()}
        print(json.dumps(answer), flush=True)
