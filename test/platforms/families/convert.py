"""Runs llama.cpp's converter on many checkpoints in one process, and writes FOLDER/converted.gguf for each.

    python convert.py LLAMA_SOURCE FOLDER ...
"""

import runpy
import sys

source, *folders = sys.argv[1:]
sys.path[:0] = [source, f"{source}/gguf-py"]

from conversion.base import TextModel

# The converter knows a tokenizer by a checksum of its output, and the tiny one is in no list of its.
TextModel.get_vocab_base_pre = lambda *_: "qwen2"

for folder in folders:
    sys.argv = ["convert_hf_to_gguf.py", folder, "--outtype", "f32", "--outfile", f"{folder}/converted.gguf"]
    runpy.run_path(f"{source}/convert_hf_to_gguf.py", run_name="__main__")
