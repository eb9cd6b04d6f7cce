"""What the client can do. Each of these has a plainer form for one that cannot."""

import contextlib
import operator
from typing import Any, NamedTuple

from lsprotocol import types


class Capabilities(NamedTuple):
    related_places: bool
    markdown: bool
    progress: bool
    hint_refresh: bool
    disabled_actions: bool
    versioned_edits: bool


def capabilities_of(client: types.ClientCapabilities) -> Capabilities:
    def stated(path: str) -> Any:
        with contextlib.suppress(AttributeError):
            return operator.attrgetter(path)(client)

    return Capabilities(
        bool(stated("text_document.publish_diagnostics.related_information")),
        types.MarkupKind.Markdown in (stated("text_document.hover.content_format") or ()),
        bool(stated("window.work_done_progress")),
        bool(stated("workspace.inlay_hint.refresh_support")),
        bool(stated("text_document.code_action.disabled_support")),
        bool(stated("workspace.workspace_edit.document_changes")),
    )
