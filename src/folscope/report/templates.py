"""The templates, with the script and the style that every page carries. The live server needs no more to start."""

import base64
import hashlib
from pathlib import Path

import jinja2

WEB = Path(__file__).with_name("web")
_SCRIPTS = ("uplot/uPlot.iife.min.js", "page.js", "charts.js", "details.js", "downloads.js", "explorer.js", "live.js")
_STYLES = ("uplot/uPlot.min.css", "page.css")


def environment(is_live: bool) -> jinja2.Environment:
    script, style = ("\n".join((WEB / name).read_text("utf-8") for name in names) for names in (_SCRIPTS, _STYLES))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()  # no other script may run
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(WEB), autoescape=True, trim_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    templates.globals |= {"script": script, "script_hash": script_hash, "style": style, "is_live": is_live}
    return templates
