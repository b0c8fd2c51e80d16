"""How a command says that its user must change something."""


class Mistake(Exception):
    """Shown as a message, with no traceback."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status
