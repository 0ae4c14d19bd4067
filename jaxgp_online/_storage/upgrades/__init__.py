"""Bringing a document of any released version up to this one, a version at a time."""

import importlib

from ..records import Node, rewrite

VERSION = 4


def upgrade(document: Node, version: int) -> Node:
    for old in range(version, VERSION):
        step = importlib.import_module(f".from_{old}", __package__)  # only an older file needs it
        document = rewrite(document, step.RULES)
    return document
