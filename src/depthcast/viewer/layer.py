"""A part of one visitor's page that is drawn again only when what it should show has changed."""

from collections.abc import Callable
from typing import Any

from depthcast.support.errors import DepthcastError
from depthcast.viewer.orders import NotReady

Adder = Callable[[], Any]  # adds one node to the page, and returns it


class Layer:
    """It keeps what it shows until the next thing is ready."""

    def __init__(self, client: Any, prepare: Callable[..., list[Adder]]) -> None:
        self._client, self._prepare = client, prepare
        self._wanted: tuple[object, ...] | None = None
        self._nodes: list[Any] = []

    def show(self, *wanted: object) -> None:
        if wanted == self._wanted:
            return
        self._wanted = wanted
        try:
            adders = self._prepare(*wanted)
        except NotReady:
            self._wanted = None
        except DepthcastError as error:
            self._client.add_notification("Error", str(error))
        else:
            for node in self._nodes:
                node.remove()
            self._nodes = [add() for add in adders]
