from warpquet._native._process import *  # noqa: F403
from warpquet._native._read import *  # noqa: F403
from warpquet._native._sources import *  # noqa: F403
from warpquet._native._table import *  # noqa: F403
from warpquet._native._write import *  # noqa: F403

VERSION: str
