"""Renders templates in the Jinja environment that transformers gives them.

Reads {"templates": [...], "chats": [...], "now": ISO time} and writes, for each template, a result for each chat:
{"text": ...}, {"raised": the template's own message} or {"error": Python's}.
"""

import json
import sys
from datetime import datetime

from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment


class Raised(Exception):
    pass


class Generation(Extension):
    """{% generation %} marks an answer for training, and renders its body."""

    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))


def raise_exception(message):
    raise Raised(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def result_of(template, chat):
    try:
        return {"text": template.render(**chat)}
    except Raised as raised:
        return {"raised": str(raised)}
    except Exception as error:
        return {"error": repr(error)}


given = json.load(sys.stdin)
environment = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, "jinja2.ext.loopcontrols"]
)
environment.filters["tojson"] = tojson
environment.globals.update(raise_exception=raise_exception, strftime_now=datetime.fromisoformat(given["now"]).strftime)
templates = map(environment.from_string, given["templates"])
json.dump([[result_of(template, chat) for chat in given["chats"]] for template in templates], sys.stdout)
