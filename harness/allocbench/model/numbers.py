"""The ranges that stored numbers must lie in.

The bounds keep out NaN and infinity, and leave room to multiply and divide without overflow.
"""

from typing import Annotated

from msgspec import Meta

Number = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | Annotated[float, Meta(ge=-1e50, le=1e50)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[int, Meta(ge=1, le=2**53)]
