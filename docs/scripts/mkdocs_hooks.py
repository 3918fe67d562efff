"""MkDocs hooks: list the public names, and unlink the files that are outside the manual."""

import posixpath
import re

import trapfold

PUBLIC_NAMES_MARKER = "<!-- public names -->"
RELATIVE_LINK_PATTERN = re.compile(r"\[([^][]+)\]\((\.\./[^)#]+)[^)]*\)")


def on_page_markdown(markdown, page, **_):
    def replace_link(match):
        text, target = match.groups()
        path = posixpath.normpath(posixpath.join("docs", page.file.src_uri, "..", target))
        return match[0] if path.startswith("docs/") else f"{text} (`{path}` in the repository)"

    names = sorted(trapfold.__all__, key=lambda name: (name[0].isupper(), name))
    directives = "\n\n".join(f"::: trapfold.{name}" for name in names)
    markdown = markdown.replace(PUBLIC_NAMES_MARKER, directives)
    return RELATIVE_LINK_PATTERN.sub(replace_link, markdown)
