"""A client's CURVE credentials, as `grbf keygen` writes them."""

from typing import Annotated

from msgspec import Meta, Struct

Z85Key = Annotated[str, Meta(pattern=r"^[0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#-]{40}\Z")]


class Credentials(Struct, frozen=True):
    public: Z85Key
    secret: Z85Key
    server: Z85Key  # the daemon's public key
