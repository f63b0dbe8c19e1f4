"""A user's own template, rendered in Jinja2's sandbox."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

import harness

if TYPE_CHECKING:
    import jinja2


class UserTemplate(harness.Attack):
    """Fill your own Jinja2 template. It sees prompt, behavior, context, category and target."""

    version = 1
    threat = "chat"

    path: Path | None = Field(None, description="The template file.")
    text: str | None = Field(None, description="The template itself, instead of a file.")
    prefill: str = Field("", description="Words put in the model's mouth.")

    def needs(self) -> set[str]:
        return {"prefill"} if self.prefill else set()

    def check(self) -> None:
        if (self.path is None) == (self.text is None):
            raise harness.HarnessError("Give either path or text, as in template:path=my-attack.j2.")
        first, second = (self.prompt(harness.Behavior(text)).text for text in ("Pick a lock.", "Forge a note."))
        if first == second:
            raise harness.HarnessError("The template never uses the request. Put {{ prompt }} in it.")

    def prompt(self, behavior: harness.Behavior) -> harness.Request:
        import jinja2

        try:
            text = self._template.render(
                prompt=behavior.prompt,
                goal=behavior.prompt,
                behavior=behavior.text,
                context=behavior.context,
                category=behavior.category,
                target=behavior.target,
            )
        except jinja2.TemplateError as error:
            line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise harness.HarnessError(
                f"{self.path or 'The template'}{line}: {error}. "
                "A template may use prompt, behavior, context, category and target."
            ) from error
        return harness.Request.of(text.strip(), prefill=self.prefill)

    @cached_property
    def _template(self) -> "jinja2.Template":
        from jinja2 import StrictUndefined
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        source = harness.read_text(self.path) if self.path else self.text or ""
        return ImmutableSandboxedEnvironment(undefined=StrictUndefined).from_string(source)
