"""Builds the page as a tree, so that no text can become markup."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from tpulint.base.text import printable

Child = Element | str | None


def tag(name: str, /, *children: Child | Iterable[Child], **attributes: object) -> Element:
    """`class_` and `aria_label` stand for `class` and `aria-label`. What is None is left out."""
    element = Element(name)
    for key, value in attributes.items():
        if value is not None:
            text = f"{value:.1f}" if isinstance(value, float) else str(value)
            element.set(key.rstrip("_").replace("_", "-"), printable(text))
    for child in children:
        for node in [child] if child is None or isinstance(child, Element | str) else child:
            if isinstance(node, Element):
                element.append(node)
            elif node and len(element):
                element[-1].tail = (element[-1].tail or "") + printable(node)
            elif node:
                element.text = (element.text or "") + printable(node)
    return element
