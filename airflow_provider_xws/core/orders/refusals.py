"""Why an order is refused. The command line names its options, and the page has none."""

from airflow_provider_xws.core.model.errors import ArgumentError, XwsError


class OrderRefusedError(ArgumentError):
    def __init__(self, message: str, *, on_page: str = "") -> None:
        super().__init__(message)
        self.on_page = on_page or message


def in_page_words(error: XwsError) -> str:
    return error.on_page if isinstance(error, OrderRefusedError) else str(error)
