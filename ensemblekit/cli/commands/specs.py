"""`ensemblekit specs`."""

import re

import click

from ensemblekit.base.errors import SpecError, suggest
from ensemblekit.cli import output
from ensemblekit.spec import bundled_specs


@click.command("specs")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """List the bundled specs, or print one to start from."""
    texts = {each: path.read_text(encoding="utf-8") for each, path in bundled_specs().items()}
    if name is None:
        output.say_table((each, _summary(text)) for each, text in texts.items())
    elif name in texts:
        output.say(texts[name].rstrip())
    else:
        raise SpecError(f"There is no bundled spec `{name}`.{suggest(name, texts)}")


def _summary(text: str) -> str:
    """Return the first sentence of the opening comment."""
    comment = " ".join(line.lstrip("# ") for line in text.splitlines() if line.startswith("#"))
    sentence = re.match(r".*?(?<! al)\.(?= [A-Z`]|$)", comment)
    return sentence[0] if sentence else comment
