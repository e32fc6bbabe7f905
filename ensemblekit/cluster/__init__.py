"""Running on Dask. Nothing here is imported until a client, a Dask collection or a folder is given."""

from ensemblekit.base.errors import import_extra

import_extra("distributed", "dask")
