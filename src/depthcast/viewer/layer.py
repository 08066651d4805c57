"""A part of one visitor's page that is drawn again only when what it should show has changed."""

from collections.abc import Callable
from typing import Any

from depthcast.support.errors import DepthcastError
from depthcast.viewer.orders import NotReady


class Layer:
    def __init__(self, client: Any, draw: Callable[..., list[Any]]) -> None:
        """`draw` returns the nodes that it added."""
        self._client, self._draw = client, draw
        self._shown: tuple[object, ...] | None = None
        self._nodes: list[Any] = []

    def show(self, *wanted: object) -> None:
        if wanted == self._shown:
            return
        self._shown = wanted
        while self._nodes:
            self._nodes.pop().remove()
        try:
            self._nodes = self._draw(*wanted)
        except NotReady:
            self._shown = None
        except DepthcastError as error:
            self._client.add_notification("Error", str(error))
