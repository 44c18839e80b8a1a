"""The command that serves a model over HTTP."""

from pathlib import Path
from typing import Any

import decoct
from decoct.cli.options import option, switch, takes


@takes(
    "model port host allow_host max_rows max_bytes fallback fallback_timeout max_calls log open",
    "task prefix beams max_new_tokens threads",
    port=option("N", "8000 by default; 0 for any that is free.", int),
    host=option("ADDRESS", "127.0.0.1 by default; 0.0.0.0 lets other machines in."),
    allow_host=option("NAME", "A name that requests may call the server by. Repeatable.", list[str]),
    max_rows=option("N", "The most rows in a request; 1000 by default.", int),
    max_bytes=option("N", "The most bytes in a request; 1000000 by default.", int),
    max_calls=option("N", "The most texts to ask an LLM or a function about; by default any.", int),
    log=option("FILE", "Append the untrusted rows to this .jsonl file, for --data.", Path),
    open=switch("--open", "Open the page to try the model in your browser."),
    threads=option("N", "CPU threads for a decoct model; 1 by default.", int),
)
def serve(**flags: Any) -> None:
    """Answer requests over HTTP. Has a page to try the model, and metrics for Prometheus.

    Example: decoct serve tiny --fallback owner/teacher --log untrusted.jsonl
    """
    decoct.serve(**{name: value for name, value in flags.items() if value is not None})
